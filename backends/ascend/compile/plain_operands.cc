#include "backends/ascend/compile/plain_operands.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/formats/weight_format.h"
#include "ir/graph/view.h"

namespace tilejit::ascend::compile {
namespace {

// Whether each value of a quantized weight is a code times a power of two, and so a bf16.
bool IsExactInBf16(const ir::Quantization& quantization) {
  const ir::WeightFormat& format = ir::FormatOf(quantization.format);
  const auto is_power_of_two = [](const ir::Number& scale) {
    return scale.encoding.kind == ir::Encoding::kE8M0;
  };
  return std::ranges::all_of(format.scales, is_power_of_two) && !quantization.has_zeros &&
         (quantization.scale_depth == 0 || quantization.scale_type == ir::DType::kE8M0);
}

// A type that holds every value of both operands.
ir::DType CommonType(const ir::PrimitiveGraph& graph, const ir::Node& matmul) {
  const ir::MatmulOperands operands(matmul);
  const ir::DType left = graph.nodes[operands.x].dtype;
  const auto& quantization = matmul.As<ir::primitive::Matmul>()->quantization;
  const bool agree = quantization ? left == ir::DType::kBF16 && IsExactInBf16(*quantization)
                                  : left == graph.nodes[operands.w].dtype;
  return agree ? left : matmul.dtype;
}

class OperandCopier {
 public:
  explicit OperandCopier(const ir::PrimitiveGraph& source)
      : source_(source), views_(ir::AllViews(source)), result_{source} {
    result_.graph.nodes.clear();
  }

  RewrittenGraph Run() && {
    for (ir::NodeId id = 0; id < std::ssize(source_.nodes); ++id) {
      ir::Node node = source_.nodes[id];
      for (ir::NodeId& operand : node.operands) operand = renamed_[operand];
      if (node.As<ir::primitive::Matmul>()) MakePlain(id, node);
      renamed_.push_back(Add(std::move(node), id));
    }
    for (ir::NodeId& output : result_.graph.results) output = renamed_[output];
    return std::move(result_);
  }

 private:
  ir::NodeId Add(ir::Node node, ir::NodeId origin) {
    result_.graph.nodes.push_back(std::move(node));
    result_.origin.push_back(origin);
    return static_cast<ir::NodeId>(result_.origin.size()) - 1;
  }

  // `operand` is a node of the source.
  ir::NodeId Plain(ir::NodeId operand, ir::DType dtype, bool is_weight, int call) {
    const ir::Node& own = source_.nodes[operand];
    const ir::Shape& strides = views_[operand].strides;
    const bool has_lines = strides.back() == 1 || (is_weight && strides.end()[-2] == 1);
    if (own.dtype == dtype && has_lines) return renamed_[operand];
    const auto [copy, is_new] = copies_.try_emplace({operand, dtype});
    if (is_new) {
      copy->second = Add(
          {ir::primitive::Map{ir::ScalarOp::kCast}, {renamed_[operand]}, dtype, own.shape, call},
          operand);
    }
    return copy->second;
  }

  void MakePlain(ir::NodeId id, ir::Node& matmul) {
    const ir::MatmulOperands operands(source_.nodes[id]);
    const ir::DType dtype = CommonType(source_, source_.nodes[id]);
    auto& op = std::get<ir::primitive::Matmul>(matmul.op);
    matmul.operands[0] = Plain(operands.x, dtype, /*is_weight=*/false, matmul.call);
    if (!op.quantization) {
      matmul.operands[1] = Plain(operands.w, dtype, /*is_weight=*/true, matmul.call);
    } else if (op.left != ir::primitive::Matmul::Left::kMxElements) {
      ir::Shape shape = source_.nodes[operands.w].shape;
      shape.back() = source_.nodes[operands.x].shape.back();
      matmul.operands[1] = Add({ir::primitive::Dequantize{*op.quantization},
                                {matmul.operands.begin() + 1, matmul.operands.end()},
                                dtype,
                                shape,
                                matmul.call},
                               id);
      matmul.operands.resize(operands.offsets ? 3 : 2);
      op.quantization.reset();
    }
  }

  const ir::PrimitiveGraph& source_;
  const std::vector<ir::View> views_;
  RewrittenGraph result_;
  std::vector<ir::NodeId> renamed_;  // By the source's nodes.
  std::map<std::pair<ir::NodeId, ir::DType>, ir::NodeId> copies_;
};

}  // namespace

RewrittenGraph WithPlainOperands(const ir::PrimitiveGraph& graph) {
  return OperandCopier(graph).Run();
}

}  // namespace tilejit::ascend::compile
