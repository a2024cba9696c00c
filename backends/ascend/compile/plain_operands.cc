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

// Whether the weight is plain i8, whose scales are left to the epilogue.
bool IsBareBytes(const ir::Quantization& quantization) {
  return quantization == ir::Quantization{ir::DType::kI8};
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

  // `operand` is a node of the source, here and below.
  ir::NodeId Converted(ir::NodeId operand, ir::DType dtype, int call) {
    const auto [copy, is_new] = copies_.try_emplace({operand, dtype});
    if (is_new) {
      const ir::primitive::Map cast{ir::ScalarOp::kCast};
      copy->second =
          Add({cast, {renamed_[operand]}, dtype, source_.nodes[operand].shape, call}, operand);
    }
    return copy->second;
  }

  ir::NodeId Plain(ir::NodeId operand, ir::DType dtype, bool is_weight, int call) {
    const ir::Shape& strides = views_[operand].strides;
    const bool has_lines = strides.back() == 1 || (is_weight && strides.end()[-2] == 1);
    const bool is_ready = source_.nodes[operand].dtype == dtype && has_lines;
    return is_ready ? renamed_[operand] : Converted(operand, dtype, call);
  }

  // The cube reads a weight in either order, so one that is converted is not transposed too.
  ir::NodeId PlainWeight(ir::NodeId weight, ir::DType dtype, int call) {
    const ir::Node& own = source_.nodes[weight];
    const bool is_cast = own.op == ir::Primitive(ir::primitive::Map{ir::ScalarOp::kCast});
    const ir::NodeId view = is_cast && own.dtype == dtype ? own.operands[0] : weight;
    ir::Node turned = source_.nodes[view];
    const auto* transpose = turned.As<ir::primitive::Transpose>();
    if (!transpose || turned.dtype == dtype || turned.shape != own.shape ||
        transpose->axes.end()[-2] + 1 != std::ssize(own.shape) ||
        views_[view].strides.back() == 1) {
      return Plain(weight, dtype, /*is_weight=*/true, call);
    }
    turned.operands[0] = Converted(turned.operands[0], dtype, call);
    turned.dtype = dtype;
    return Add(std::move(turned), weight);
  }

  void MakePlain(ir::NodeId id, ir::Node& matmul) {
    const ir::MatmulOperands operands(source_.nodes[id]);
    const ir::DType dtype = CommonType(source_, source_.nodes[id]);
    auto& op = std::get<ir::primitive::Matmul>(matmul.op);
    matmul.operands[0] = Plain(operands.x, dtype, /*is_weight=*/false, matmul.call);
    if (op.quantization && IsBareBytes(*op.quantization)) op.quantization.reset();
    if (!op.quantization) {
      matmul.operands[1] = PlainWeight(operands.w, dtype, matmul.call);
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

ir::DType CommonType(const ir::PrimitiveGraph& graph, const ir::Node& matmul) {
  const ir::MatmulOperands operands(matmul);
  const ir::DType left = graph.nodes[operands.x].dtype;
  const auto& quantization = matmul.As<ir::primitive::Matmul>()->quantization;
  const ir::DType right = graph.nodes[operands.w].dtype;
  if (right == ir::DType::kI8 && ir::IsFloat(left) && (!quantization || IsBareBytes(*quantization)))
    return left;
  const bool agree =
      quantization ? left == ir::DType::kBF16 && IsExactInBf16(*quantization) : left == right;
  return agree ? left : matmul.dtype;
}

RewrittenGraph WithPlainOperands(const ir::PrimitiveGraph& graph) {
  return OperandCopier(graph).Run();
}

}  // namespace tilejit::ascend::compile
