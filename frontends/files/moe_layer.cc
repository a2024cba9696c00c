#include "frontends/files/moe_layer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"

#include "ir/support/print_float.h"

namespace tilejit::files {
namespace {

constexpr double kLeastRoutingSum = 1e-20;  // As `route` adds.

class LayerWriter {
 public:
  explicit LayerWriter(const MoeLayer& layer) : layer_(layer) {}

  std::string Write() && {
    Route();
    std::string y = RoutedExperts();
    if (layer_.shared) {
      Line("routed = ", y);
      Line("shared = ", SharedExpert());
      y = "routed + shared";
    }
    y = Normalized(y, "output_norm", layer_.output_norm);
    if (promotes_) y = absl::StrCat("cast(", y, ", ", Name(layer_.dtype), ")");
    return absl::StrCat(
        "# The mixture-of-experts layer ", layer_.index, " of a ", layer_.model_type,
        " model.\ndynamic tokens\ninput  x: ", Name(layer_.dtype), "[tokens, ", layer_.hidden,
        "]\n", layer_.routing.experts_of_token ? "input  token_ids: i32[tokens]\n" : "", weights_,
        "\n", body_, "output y = ", y, "\n");
  }

 private:
  // The output features that a projection computes: all of them if `stop` is 0.
  struct Features {
    int64_t start = 0;
    int64_t stop = 0;
    int64_t step = 1;
  };

  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&body_, parts..., "\n");
  }

  bool Widens(ir::DType dtype) const { return IsFloat(dtype) && dtype != layer_.dtype; }

  std::string Declare(const std::string& name, const LayerTensor& tensor) {
    absl::StrAppendFormat(&weights_, "weight %s: %s[%s] from \"%s\"\n", name, Name(tensor.dtype),
                          absl::StrJoin(tensor.shape, ", "), tensor.source);
    return name;
  }

  void Declare(const std::string& name, const Projection& projection) {
    Declare(name, projection.weight);
    if (projection.scale) Declare(name + "_scale", *projection.scale);
    if (projection.zeros) Declare(name + "_zero", *projection.zeros);
    if (projection.tensor_scale) Declare(name + "_tensor_scale", *projection.tensor_scale);
    if (projection.order) Declare(name + "_order", *projection.order);
    if (projection.bias) Declare(name + "_bias", *projection.bias);
    promotes_ |= (projection.tensor_scale || ScalesRows(projection)) && Widens(ir::DType::kF32);
    promotes_ |=
        Widens(projection.weight.dtype) || (projection.bias && Widens(projection.bias->dtype));
  }

  static bool IsRouted(const Projection& projection) { return projection.weight.shape.size() == 3; }
  static bool ScalesRows(const Projection& projection) {
    return projection.scale && projection.scale_block.empty();
  }
  // Whether the input is quantized row by row, to meet the weight's integers as they are.
  static bool IsW8A8(const Projection& projection) {
    return projection.int8_activations && projection.weight.dtype == ir::DType::kI8 &&
           projection.scale_block.empty();
  }

  std::string Normalized(const std::string& x, const std::string& name,
                         const std::optional<LayerTensor>& weight) {
    if (!weight) return x;
    promotes_ |= Widens(weight->dtype);
    return absl::StrCat("rms_norm(", x, ", ", Declare(name, *weight),
                        ", eps=", ir::PrintFloat(layer_.norm_epsilon), ")");
  }

  // A name for the value, which is `wanted` unless it has one.
  std::string Named(const std::string& wanted, const std::string& value) {
    if (!absl::StrContains(value, '(')) return value;
    Line(wanted, " = ", value);
    return wanted;
  }

  // For each row that dispatch gave, the entry of its slot in `values` [tokens, k].
  std::string ForEachRow(const std::string& name, absl::string_view values) {
    if (defined_.insert(name).second) {
      Line(name, ", _ = dispatch(reshape(", values,
           ", [-1, 1]), reshape(ids, [-1, 1]), experts=", layer_.experts, ")");
    }
    return name;
  }

  // The arguments of `linear` before and after the weight's, for the input `x`.
  std::pair<std::string, std::string> Operand(const std::string& name, const Projection& projection,
                                              const std::string& x) {
    if (projection.order && !IsRouted(projection)) {
      return {absl::StrCat("gather(", x, ", ", name, "_order, axis=-1)"), ""};
    }
    if (projection.order) {
      const std::string experts = ForEachRow("row_experts", "cast(ids, i32)");
      return {absl::StrCat("take_along(", x, ", gather(", name, "_order, reshape(", experts,
                           ", [-1])))"),
              ""};
    }
    if (!projection.int8_activations) return {x, ""};
    if (!IsW8A8(projection)) {
      const int64_t values = projection.scale_block.empty() ? projection.weight.shape.back()
                                                            : projection.scale_block[1];
      const int64_t block = std::gcd(std::gcd(values, projection.weight.shape.back()), 128);
      return {x, absl::StrCat(", quantize_x=true, x_block=", std::max<int64_t>(block, 32))};
    }
    if (defined_.insert(x + "_codes").second) Line(x, "_codes, ", x, "_scale = quantize(", x, ")");
    return {x + "_codes", absl::StrCat(", x_scale=", x, "_scale")};
  }

  static std::string Sliced(const std::string& name, const Features& features, int axis) {
    if (features.stop == 0) return name;
    return absl::StrCat("slice(", name, ", ", features.start, ", ", features.stop,
                        features.step > 1 ? absl::StrCat(", step=", features.step) : "",
                        ", axis=", axis, ")");
  }

  std::string Apply(const std::string& name, const Projection& projection, const std::string& x,
                    const Features& features) {
    const int axis = IsRouted(projection) ? 1 : 0;
    const auto [operand, rounding] = Operand(name, projection, x);
    std::string call = absl::StrCat(projection.transposed ? "matmul(" : "linear(", operand, ", ",
                                    Sliced(name, features, axis + projection.transposed),
                                    IsRouted(projection) ? ", groups=groups" : "", rounding);
    const char* comma = features.stop == 0 ? ", " : ",\n           ";
    const std::vector<int64_t>& block = projection.scale_block;
    const int64_t rows = block.empty() ? 1 : block[0];
    const Features blocks = {features.start / rows, features.stop / rows, features.step};
    if (projection.scale) {
      absl::StrAppend(&call, comma, "w_scale=", Sliced(name + "_scale", blocks, axis));
    }
    if (!block.empty()) absl::StrAppend(&call, ", block=[", absl::StrJoin(block, ", "), "]");
    if (projection.zeros) {
      absl::StrAppend(&call, comma, "w_zero=", Sliced(name + "_zero", blocks, axis));
    }
    if (projection.tensor_scale) {
      absl::StrAppend(&call, comma, "tensor_scale=", projection.tensor_scale_divides ? "1 / " : "",
                      name, "_tensor_scale");
    }
    if (projection.bias) {
      absl::StrAppend(&call, comma, "bias=", Sliced(name + "_bias", features, axis));
    }
    return call + ")";
  }

  std::string Project(const std::string& name, const Projection& projection, const std::string& x) {
    Declare(name, projection);
    return Apply(name, projection, x, Features());
  }

  void Route() {
    const Routing& routing = layer_.routing;
    std::string x = "x";
    if (routing.norm) {
      x = Named("router_x", absl::StrCat(Normalized(x, "router_norm", routing.norm), " * ",
                                         ir::PrintFloat(1 / std::sqrt(layer_.hidden))));
    }
    const std::string logits = Project("router", layer_.router, x);
    // Where `route` cannot finish the weights, it leaves them as they are.
    const bool finishes =
        !routing.experts_of_token && !(routing.renormalize && routing.epsilon > 0);
    if (routing.experts_of_token) {
      Line("ids = gather(", Declare("experts_of_token", *routing.experts_of_token), ", token_ids)");
      const std::string chosen = absl::StrCat("take_along(", logits, ", ids)");
      Line("weights = ", routing.score == "sigmoid" ? "sigmoid(" + chosen + ")"
                                                    : "sqrt(softplus(" + chosen + "))");
    } else if (routing.weights_inputs) {
      // Large logits have equal sigmoids, so the choice is made before it.
      Line("best, ids = topk(", logits, ", k=", routing.k, ")");
      Line("weights = sigmoid(best)");
    } else {
      Line("weights, ids = route(", logits, ", k=", routing.k, ", ", RoutingRule(finishes), ")");
    }
    if (!finishes) {
      Line("weights = ", ir::PrintFloat(routing.scale), " * weights / (row_sum(weights) + ",
           ir::PrintFloat(std::max(routing.epsilon, kLeastRoutingSum)), ")");
    }
    if (routing.expert_scale) {
      promotes_ |= Widens(routing.expert_scale->dtype);
      Line("weights = weights * gather(", Declare("expert_scale", *routing.expert_scale), ", ids)");
    }
  }

  std::string RoutingRule(bool finishes) {
    const Routing& routing = layer_.routing;
    std::string rule = "score=" + routing.score;
    if (routing.bias) rule += ", bias=" + Declare("bias", *routing.bias);
    if (finishes && routing.renormalize) rule += ", renormalize=true";
    if (finishes && routing.scale != 1) rule += ", scale=" + ir::PrintFloat(routing.scale);
    if (routing.expert_groups > 1) {
      absl::StrAppendFormat(&rule, ",\n%21sexpert_groups=%d, top_groups=%d, group_top=%d", "",
                            routing.expert_groups, routing.top_groups, routing.group_top);
    }
    return rule;
  }

  void FusedGateUp(const GatedMlp& mlp, const std::string& name, const std::string& x) {
    const bool interleaved = mlp.layout == GatedMlp::GateUp::kInterleaved;
    const int64_t inner = mlp.inner;
    const Features gate = interleaved ? Features{0, 2 * inner, 2} : Features{0, inner};
    const Features up = interleaved ? Features{1, 2 * inner, 2} : Features{inner, 2 * inner};
    Declare(name, mlp.gate);
    // Slices of the weight run in one kernel, but a block of scales cannot be cut.
    if (mlp.gate.scale_block.empty() || up.start % mlp.gate.scale_block[0] == 0) {
      Line("g = ", Apply(name, mlp.gate, x, gate));
      Line("u = ", Apply(name, mlp.gate, x, up));
    } else {
      Line("both = ", Apply(name, mlp.gate, x, Features()));
      Line("g = ", Sliced("both", gate, 1));
      Line("u = ", Sliced("both", up, 1));
    }
  }

  static bool HasOneWeight(const GatedMlp& mlp) {
    return mlp.layout == GatedMlp::GateUp::kConcatenated ||
           mlp.layout == GatedMlp::GateUp::kInterleaved;
  }

  std::string Mlp(const GatedMlp& mlp, const std::string& prefix, const std::string& x) {
    if (HasOneWeight(mlp)) FusedGateUp(mlp, prefix + "gate_up", x);
    if (mlp.layout == GatedMlp::GateUp::kSeparate) {
      Line("g = ", Project(prefix + "gate", mlp.gate, x));
    }
    if (!HasOneWeight(mlp)) Line("u = ", Project(prefix + "up", mlp.up, x));
    Line("h = ", layer_.gating);
    defined_.erase("h_codes");
    return Project(prefix + "down", mlp.down, "h");
  }

  // Tokens are quantized before they are copied to their slots, where that gives the same codes.
  void Dispatch(const std::string& x) {
    const GatedMlp& mlp = layer_.routed;
    const Projection& first = HasOneWeight(mlp) ? mlp.gate : mlp.up;
    const bool all_w8a8 =
        IsW8A8(first) && (mlp.layout != GatedMlp::GateUp::kSeparate || IsW8A8(mlp.gate));
    if (all_w8a8 && !layer_.routing.weights_inputs) {
      const std::string codes = Operand("", first, x).first;
      Line("rows_codes, rows_scale, groups = dispatch(", codes, ", ids, experts=", layer_.experts,
           ", scale=", x, "_scale)");
      defined_.insert("rows_codes");
      return;
    }
    Line("rows, groups = dispatch(", x, ", ids, experts=", layer_.experts, ")");
    if (layer_.routing.weights_inputs) Line("rows = rows * ", ForEachRow("row_weights", "weights"));
  }

  std::string RoutedExperts() {
    const GatedMlp& mlp = layer_.routed;
    std::string x = Named("routed_x", Normalized("x", "routed_norm_before", mlp.norm_before));
    if (layer_.to_latent) x = Named("latent_x", Project("to_latent", *layer_.to_latent, x));
    Dispatch(x);
    Line("o = ", Mlp(mlp, "", "rows"));
    std::string y =
        layer_.routing.weights_inputs ? "combine(o, groups)" : "combine(o, groups, weights)";
    if (layer_.from_latent) y = Project("from_latent", *layer_.from_latent, Named("latent_y", y));
    return Normalized(y, "routed_norm_after", mlp.norm_after);
  }

  std::string SharedExpert() {
    const GatedMlp& mlp = *layer_.shared;
    const std::string x = Named("shared_x", Normalized("x", "shared_norm_before", mlp.norm_before));
    const std::string rows =
        Normalized(Mlp(mlp, "shared_", x), "shared_norm_after", mlp.norm_after);
    if (!layer_.shared_router) return rows;
    return absl::StrCat("sigmoid(", Project("shared_router", *layer_.shared_router, "x"), ") * ",
                        rows);
  }

  const MoeLayer& layer_;
  std::string weights_;
  std::string body_;
  std::set<std::string> defined_;  // Of the values that several projections share.
  bool promotes_ = false;          // A tensor of another float type would change the output's type.
};

}  // namespace

std::string ClampedSwiglu(double limit, double alpha) {
  return absl::Substitute("(clamp(u, -$0, $0) + 1) * minimum(g, $0) * sigmoid($1 * minimum(g, $0))",
                          ir::PrintFloat(limit), ir::PrintFloat(alpha));
}

std::string PrintLayerGraph(const MoeLayer& layer) { return LayerWriter(layer).Write(); }

}  // namespace tilejit::files
