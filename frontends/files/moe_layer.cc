#include "frontends/files/moe_layer.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"

#include "ir/support/print_float.h"

namespace tilejit::files {
namespace {

class LayerWriter {
 public:
  explicit LayerWriter(const MoeLayer& layer) : layer_(layer) {}

  std::string Write() && {
    Route();
    Line("rows, groups = dispatch(x, ids, experts=", layer_.experts, ")");
    Line("o = ", Mlp(layer_.routed, "", /*routed=*/true));
    std::string y = "combine(o, groups, weights)";
    if (layer_.shared) {
      Line("routed = ", y);
      Line("shared = ", SharedExpert());
      y = "routed + shared";
    }
    if (promotes_) y = absl::StrCat("cast(", y, ", ", Name(layer_.dtype), ")");
    return absl::StrCat("# The mixture-of-experts layer ", layer_.index, " of a ",
                        layer_.model_type,
                        " model.\ndynamic tokens\ninput  x: ", Name(layer_.dtype), "[tokens, ",
                        layer_.hidden, "]\n", weights_, "\n", body_, "output y = ", y, "\n");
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

  void Declare(const std::string& name, const LayerTensor& tensor) {
    absl::StrAppendFormat(&weights_, "weight %s: %s[%s] from \"%s\"\n", name, Name(tensor.dtype),
                          absl::StrJoin(tensor.shape, ", "), tensor.source);
  }

  void Declare(const std::string& name, const Projection& projection) {
    const auto widens = [&](ir::DType dtype) { return IsFloat(dtype) && dtype != layer_.dtype; };
    Declare(name, projection.weight);
    if (projection.scale) Declare(name + "_scale", *projection.scale);
    if (projection.tensor_scale) Declare(name + "_scale", *projection.tensor_scale);
    if (projection.bias) Declare(name + "_bias", *projection.bias);
    promotes_ |= projection.tensor_scale && widens(ir::DType::kF32);
    promotes_ |=
        widens(projection.weight.dtype) || (projection.bias && widens(projection.bias->dtype));
  }

  static std::string Sliced(const std::string& name, const Features& features, int axis) {
    if (features.stop == 0) return name;
    return absl::StrCat("slice(", name, ", ", features.start, ", ", features.stop,
                        features.step > 1 ? absl::StrCat(", step=", features.step) : "",
                        ", axis=", axis, ")");
  }

  static std::string Apply(const std::string& name, const Projection& projection,
                           absl::string_view x, const Features& features) {
    const bool routed = projection.weight.shape.size() == 3;
    const int axis = routed ? 1 : 0;
    std::string call = absl::StrCat(projection.transposed ? "matmul(" : "linear(", x, ", ",
                                    Sliced(name, features, axis + projection.transposed),
                                    routed ? ", groups=groups" : "");
    const char* comma = features.stop == 0 ? ", " : ",\n           ";
    if (projection.scale) {
      const int64_t rows = projection.scale_block[0];
      const Features blocks = {features.start / rows, features.stop / rows, features.step};
      absl::StrAppend(&call, comma, "w_scale=", Sliced(name + "_scale", blocks, axis), ", block=[",
                      absl::StrJoin(projection.scale_block, ", "), "]");
    }
    if (projection.tensor_scale) {
      absl::StrAppend(&call, comma, "w_scale=",
                      routed ? "reshape(" + name + "_scale, [-1, 1])" : name + "_scale");
    }
    if (projection.bias) {
      absl::StrAppend(&call, comma, "bias=", Sliced(name + "_bias", features, axis));
    }
    return call + ")";
  }

  std::string Project(const std::string& name, const Projection& projection, absl::string_view x) {
    Declare(name, projection);
    return Apply(name, projection, x, Features());
  }

  void Route() {
    const Routing& routing = layer_.routing;
    const std::string logits = Project("router", layer_.router, "x");
    std::string rule = "score=" + routing.score;
    if (routing.bias) {
      Declare("bias", *routing.bias);
      rule += ", bias=bias";
    }
    if (routing.renormalize) rule += ", renormalize=true";
    if (routing.scale != 1) rule += ", scale=" + ir::PrintFloat(routing.scale);
    if (routing.expert_groups > 1) {
      absl::StrAppendFormat(&rule, ",\n%21sexpert_groups=%d, top_groups=%d, group_top=%d", "",
                            routing.expert_groups, routing.top_groups, routing.group_top);
    }
    Line("weights, ids = route(", logits, ", k=", routing.k, ", ", rule, ")");
  }

  void FusedGateUp(const GatedMlp& mlp, const std::string& name, absl::string_view x) {
    const bool interleaved = mlp.layout == GatedMlp::GateUp::kInterleaved;
    const int64_t inner = mlp.inner;
    const Features gate = interleaved ? Features{0, 2 * inner, 2} : Features{0, inner};
    const Features up = interleaved ? Features{1, 2 * inner, 2} : Features{inner, 2 * inner};
    Declare(name, mlp.gate);
    // Slices of the weight run in one kernel, but a block of scales cannot be cut.
    if (!mlp.gate.scale || up.start % mlp.gate.scale_block[0] == 0) {
      Line("g = ", Apply(name, mlp.gate, x, gate));
      Line("u = ", Apply(name, mlp.gate, x, up));
    } else {
      Line("both = ", Apply(name, mlp.gate, x, Features()));
      Line("g = ", Sliced("both", gate, 1));
      Line("u = ", Sliced("both", up, 1));
    }
  }

  std::string Mlp(const GatedMlp& mlp, const std::string& prefix, bool routed) {
    const char* x = routed ? "rows" : "x";
    if (mlp.layout == GatedMlp::GateUp::kSeparate) {
      Line("g = ", Project(prefix + "gate", mlp.gate, x));
      Line("u = ", Project(prefix + "up", mlp.up, x));
    } else {
      FusedGateUp(mlp, prefix + "gate_up", x);
    }
    Line("h = ", layer_.gating);
    return Project(prefix + "down", mlp.down, "h");
  }

  std::string SharedExpert() {
    const std::string rows = Mlp(*layer_.shared, "shared_", /*routed=*/false);
    if (!layer_.shared_router) return rows;
    return absl::StrCat("sigmoid(", Project("shared_router", *layer_.shared_router, "x"), ") * ",
                        rows);
  }

  const MoeLayer& layer_;
  std::string weights_;
  std::string body_;
  bool promotes_ = false;  // A tensor of another float type would change the output's type.
};

}  // namespace

std::string ClampedSwiglu(double limit, double alpha) {
  return absl::Substitute("(clamp(u, -$0, $0) + 1) * minimum(g, $0) * sigmoid($1 * minimum(g, $0))",
                          ir::PrintFloat(limit), ir::PrintFloat(alpha));
}

std::string PrintLayerGraph(const MoeLayer& layer) { return LayerWriter(layer).Write(); }

}  // namespace tilejit::files
