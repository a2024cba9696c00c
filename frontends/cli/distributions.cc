#include "frontends/cli/distributions.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "frontends/cli/random_blocks.h"

namespace tilejit::cli {
namespace {

namespace primitive = ir::primitive;

constexpr double kLargestCode = 127;
constexpr double kCodeDeviation = kLargestCode / std::numbers::sqrt3;
// Small beside a router's scores, so that a bias does not send every token to the same experts.
constexpr double kBiasDeviation = 0.02;

Distribution WithDeviation(double deviation) {
  return {-std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation};
}

Distribution Around(double mean) { return {0.5 * mean, 1.5 * mean}; }

bool HoldsFloats(ir::DType dtype) { return ir::IsFloat(dtype) || ir::IsQuantized(dtype); }

Distribution ForType(ir::DType dtype) {
  if (dtype == ir::DType::kE8M0) return Around(1);
  if (HoldsFloats(dtype)) return WithDeviation(1);
  if (ir::IsSignedInteger(dtype)) return {-kLargestCode, kLargestCode + 1};
  return {0, ir::Highest(dtype) + 1.0};
}

bool IsMap(const ir::Node& node, ir::ScalarOp op) {
  return node.As<primitive::Map>() != nullptr && node.As<primitive::Map>()->op == op;
}

double LastSize(const ir::Node& node) {
  return node.shape.empty() ? 1 : node.shape.back().Evaluate({});
}

class Chooser {
 public:
  Chooser(const ir::Graph& graph, const ir::PrimitiveGraph& primitives)
      : inputs_(graph.inputs()), nodes_(primitives.nodes), chosen_(inputs_.size()) {}

  std::vector<Distribution> Choose() {
    for (const ir::Node& node : nodes_) {
      Trace(node);
      if (const auto* check = node.As<primitive::CheckIds>()) ChooseForIds(node, *check);
      if (node.As<primitive::Matmul>()) ChooseForMatmul(node);
      if (IsMap(node, ir::ScalarOp::kAdd) || IsMap(node, ir::ScalarOp::kMul)) {
        for (ir::NodeId operand : node.operands) ChooseForOperand(node, operand);
      }
    }
    std::vector<Distribution> result;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      result.push_back(chosen_[i].value_or(ForType(inputs_[i].dtype)));
    }
    return result;
  }

 private:
  // Where a node's values come from.
  struct Origin {
    std::optional<int> input;  // They are this input's, perhaps moved or cast.
    double integer_depth = 0;  // They are an integer matmul over this many terms, perhaps scaled.
    double code_gain = 0;      // They are a matmul with unscaled codes, and about this large.
  };

  void Trace(const ir::Node& node) {
    Origin origin;
    if (const auto* input = node.As<primitive::Input>()) {
      origin.input = input->index;
    } else if (node.IsView() || node.As<primitive::Gather>() || IsMap(node, ir::ScalarOp::kCast)) {
      origin = origins_[node.operands[0]];
    } else if (const auto* matmul = node.As<primitive::Matmul>()) {
      if (!ir::IsFloat(node.dtype)) origin.integer_depth = LastSize(nodes_[node.operands[0]]);
      if (matmul->quantization && matmul->quantization->scale_depth == 0)
        origin.code_gain = CodeGain(node);
    } else if (IsMap(node, ir::ScalarOp::kMul)) {
      origin.integer_depth = std::max(origins_[node.operands[0]].integer_depth,
                                      origins_[node.operands[1]].integer_depth);
    }
    origins_.push_back(origin);
  }

  void ChooseForIds(const ir::Node& node, const primitive::CheckIds& check) {
    const std::optional<int> input = origins_[node.operands[0]].input;
    if (!input || ir::IsFloat(inputs_[*input].dtype)) return;
    const double widest =
        chosen_[*input] ? chosen_[*input]->high : ir::Highest(inputs_[*input].dtype) + 1.0;
    const int64_t limit = check.limit.Evaluate({});
    chosen_[*input] = {
        0, std::min<double>(widest, check.accumulates ? limit / LastSize(node) + 1 : limit)};
  }

  void ChooseForMatmul(const ir::Node& node) {
    const ir::MatmulOperands operands(node);
    ChooseFloats(operands.w, WithDeviation(1 / std::sqrt(LastSize(nodes_[operands.x]))));
    if (operands.scales) ChooseFloats(*operands.scales, Around(1 / CodeGain(node)));
  }

  // How much larger than x a matmul with quantized weights is, without its separate scales.
  double CodeGain(const ir::Node& matmul) const {
    const ir::DType format = matmul.As<primitive::Matmul>()->quantization->format;
    return !ir::FormatOf(format).has_separate_scales()
               ? 1
               : BlockSource(format).gain() * std::sqrt(LastSize(nodes_[matmul.operands[0]]));
  }

  void ChooseForOperand(const ir::Node& node, ir::NodeId operand) {
    const std::optional<int> input = origins_[operand].input;
    if (const double depth = origins_.back().integer_depth; depth > 0) {
      // A scale per row undoes the size of x's codes; one per column, that of w's and the sum's.
      const bool per_row = LastSize(nodes_[operand]) == 1;
      ChooseFloats(operand, Around(1 / (kCodeDeviation * (per_row ? 1 : std::sqrt(depth)))));
    } else if (const double gain = origins_[node.operands[0]].code_gain;
               gain > 0 && IsMap(node, ir::ScalarOp::kMul)) {
      ChooseFloats(operand, Around(1 / gain));
    } else if (input && inputs_[*input].is_weight) {
      ChooseFloats(operand,
                   IsMap(node, ir::ScalarOp::kAdd) ? WithDeviation(kBiasDeviation) : Around(1));
    }
  }

  // An input's first use decides.
  void ChooseFloats(ir::NodeId use, Distribution distribution) {
    const std::optional<int> input = origins_[use].input;
    if (input && HoldsFloats(inputs_[*input].dtype) && !chosen_[*input]) {
      chosen_[*input] = distribution;
    }
  }

  const std::vector<ir::Graph::Input>& inputs_;
  const std::vector<ir::Node>& nodes_;
  std::vector<Origin> origins_;  // One per node seen so far.
  std::vector<std::optional<Distribution>> chosen_;
};

}  // namespace

std::vector<Distribution> ChooseDistributions(const ir::Graph& graph,
                                              const ir::PrimitiveGraph& primitives) {
  return Chooser(graph, primitives).Choose();
}

}  // namespace tilejit::cli
