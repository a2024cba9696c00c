#include "backends/ascend/compile/matmul_rewrites.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "backends/ascend/compile/matmul_tiles.h"
#include "backends/ascend/compile/weight_panels.h"
#include "backends/ascend/program/allow_list.h"
#include "ir/formats/weight_format.h"
#include "ir/graph/expr.h"

namespace tilejit::ascend::compile {
namespace {

using ir::DType;
using ir::Node;
using ir::NodeId;
using ir::ScalarOp;
namespace primitive = ir::primitive;

constexpr int kDigitsOfSum = 4;

class MatmulRewriter {
 public:
  MatmulRewriter(Chip chip, const Options& options, ir::PrimitiveBuilder& out)
      : chip_(chip), options_(options), out_(out) {}

  NodeId Add(Node matmul) {
    if (matmul.As<primitive::Matmul>()->quantization) return AddQuantized(std::move(matmul));
    if (const std::optional<NodeId> sliced = SliceAfterwards(matmul)) return *sliced;
    if (const std::optional<NodeId> panels = InPanels(matmul)) return *panels;
    if (const std::optional<NodeId> sum = SumOfParts(matmul)) return *sum;
    const NodeId left = matmul.operands[0], right = matmul.operands[1];
    if (ir::IsFloat(matmul.dtype)) return Multiply(matmul, left, right);
    // Products of digits that are worth 2^32 or more wrap to nothing.
    const std::vector<NodeId> a = Digits(left), b = Digits(right);
    std::optional<NodeId> sum;
    for (size_t i = 0; i < a.size(); ++i) {
      for (size_t j = 0; j < b.size() && i + j < kDigitsOfSum; ++j) {
        NodeId term = Multiply(matmul, a[i], b[j]);
        if (i + j > 0) term = Map(ScalarOp::kMul, term, Number(1 << 8 * (i + j)));
        sum = sum ? Map(ScalarOp::kAdd, *sum, term) : term;
      }
    }
    return *sum;
  }

 private:
  // A copy, since adding a node moves the others.
  Node node(NodeId id) const { return out_.graph().nodes[id]; }

  NodeId Number(int64_t value) {
    return out_.Add(primitive::Constant{ir::Dim(value)}, {}, DType::kI32, {});
  }
  NodeId Map(ScalarOp op, NodeId a, NodeId b) {
    return out_.Add(primitive::Map{op}, {a, b}, DType::kI32, node(a).shape);
  }
  NodeId Cast(NodeId id, DType dtype) {
    return out_.Add(primitive::Map{ScalarOp::kCast}, {id}, dtype, node(id).shape);
  }
  NodeId Multiply(Node matmul, NodeId left, NodeId right) {
    matmul.operands[0] = left;
    matmul.operands[1] = right;
    return out_.Add(matmul.op, matmul.operands, matmul.dtype, matmul.shape);
  }

  // Scales cannot be loaded line by line, so their stride must be known to fit.
  bool CubeReadsMx(const Node& matmul, DType format) const {
    const ir::MatmulOperands operands(matmul);
    const ir::Shape& strides = out_.view(*operands.scales).strides;
    const int64_t stride = strides.end()[-2].constant().value_or(ir::kOverflow);
    return Allows(chip_, Op::kMatmulMx, TypeOf(format)) && !IsBatched(out_.graph(), matmul) &&
           node(operands.x).shape.back().KnownMultiple() % ir::kMxDepth == 0 &&
           strides.back() == 1 && stride <= MaxStride(chip_, Space::kL1, Type::kE8M0);
  }

  NodeId AddQuantized(Node matmul) {
    using Left = primitive::Matmul::Left;
    const ir::MatmulOperands operands(matmul);
    auto& op = std::get<primitive::Matmul>(matmul.op);
    if (op.left == Left::kMxValues && CubeReadsMx(matmul, op.quantization->format)) {
      op.left = Left::kMxElements;
      return Multiply(matmul, *operands.mx_elements, operands.w);
    }
    matmul.operands.resize(matmul.Reads().size());
    ir::Expr x(out_, operands.x);
    if (std::exchange(op.left, Left::kAsItIs) == Left::kQuantized) {
      const auto [codes, scales] = ir::Quantize(ir::InGroups(x, op.quantization->x_block));
      x = ir::Reshape(ir::Cast(codes, DType::kF32) * scales, x.shape());
    }
    matmul.operands[0] = x.id();
    if (const std::optional<NodeId> panels = InPanels(matmul)) return *panels;
    return Multiply(matmul, x.id(), operands.w);
  }

  // As launches of their own, panels would cost more than they save.
  std::optional<NodeId> InPanels(const Node& matmul) {
    return options_.merged ? MultiplyInPanels(chip_, out_, matmul) : std::nullopt;
  }

  int64_t Typical(const ir::Dim& size) const {
    return size.Evaluate(out_.graph().TypicalSymbols());
  }

  // The parts are stages of one phase, which start on different cores.
  std::optional<NodeId> SumOfParts(const Node& matmul) {
    const ir::Expr x(out_, matmul.operands[0]), w(out_, matmul.operands[1]);
    const bool may_split = ir::IsFloat(x.dtype()) ? options_.splits_sums : x.dtype() == DType::kI8;
    const std::optional<int64_t> depth = w.width().constant();
    if (!may_split || !options_.merged || !depth || x.dtype() != w.dtype() || w.rank() != 2 ||
        matmul.As<primitive::Matmul>()->packing) {
      return std::nullopt;
    }
    const int64_t step = DepthForOneCore(chip_, Typical(ir::ElementCount(x.WithWidth(1))),
                                         Typical(w.shape()[0]), *depth, ir::ByteSize(x.dtype()));
    if (step >= *depth) return std::nullopt;
    std::optional<ir::Expr> sum;
    for (int64_t first = 0; first < *depth; first += step) {
      const auto cut = [&](ir::Expr operand) {
        return ir::Slice(operand, operand.rank() - 1, first, std::min(step, *depth - first)).id();
      };
      const NodeId left = cut(x), part = Multiply(matmul, left, cut(w));
      // The sum must not become one part's epilogue.
      const ir::Expr term(out_, out_.Add(primitive::Stored{}, {part}, matmul.dtype, matmul.shape));
      sum = sum ? *sum + term : term;
    }
    return sum->id();
  }

  bool HasUnitStride(NodeId weight) const {
    const ir::Shape& strides = out_.view(weight).strides;
    return std::count(strides.end() - 2, strides.end(), 1) > 0;
  }

  // Signed, in base 256, lowest first. The largest i16 needs a third.
  std::vector<NodeId> Digits(NodeId id) {
    const DType dtype = node(id).dtype;
    if (dtype == DType::kI8) return {id};
    NodeId rest = Cast(id, DType::kI32);
    std::vector<NodeId> digits = {Cast(rest, DType::kI8)};
    while (digits.size() < (dtype == DType::kI16 ? 3 : kDigitsOfSum)) {
      const NodeId multiple = Map(ScalarOp::kSub, rest, Cast(digits.back(), DType::kI32));
      rest = Map(ScalarOp::kDiv, multiple, Number(256));
      digits.push_back(Cast(rest, DType::kI8));
    }
    return digits;
  }

  // If `id` is a slice along `axis`, perhaps transposed: the same view of the whole, and the slice.
  std::optional<std::pair<NodeId, primitive::Slice>> Unsliced(NodeId id, int axis) {
    Node view = node(id);
    if (const auto* slice = view.As<primitive::Slice>(); slice && slice->axis == axis) {
      return std::pair(view.operands[0], *slice);
    }
    const auto* transpose = view.As<primitive::Transpose>();
    auto whole = transpose ? Unsliced(view.operands[0], transpose->axes[axis]) : std::nullopt;
    if (!whole) return std::nullopt;
    view.shape[axis] = node(whole->first).shape[transpose->axes[axis]];
    whole->first = out_.Add(view.op, {whole->first}, view.dtype, view.shape);
    return whole;
  }

  // Weights whose columns are interleaved then share one matmul.
  std::optional<NodeId> SliceAfterwards(const Node& matmul) {
    const NodeId weight = matmul.operands[1];
    if (HasUnitStride(weight)) return std::nullopt;
    const int columns = static_cast<int>(node(weight).shape.size()) - 2;
    auto unsliced = Unsliced(weight, columns);
    if (!unsliced || !HasUnitStride(unsliced->first)) return std::nullopt;
    auto& [whole, slice] = *unsliced;
    Node wide = matmul;
    wide.operands[1] = whole;
    wide.shape.back() = node(whole).shape[columns];
    slice.axis = static_cast<int>(matmul.shape.size()) - 1;
    return out_.Add(slice, {Add(wide)}, matmul.dtype, matmul.shape);
  }

  Chip chip_;
  const Options& options_;
  ir::PrimitiveBuilder& out_;
};

}  // namespace

ir::PrimitiveGraph RewriteMatmuls(Chip chip, const ir::PrimitiveGraph& graph,
                                  const Options& options) {
  ir::PrimitiveBuilder out;
  for (const ir::Symbol& symbol : graph.symbols) out.AddSymbol(symbol);
  std::vector<NodeId> inputs, renamed;
  for (const ir::Parameter& input : graph.inputs) inputs.push_back(out.AddInput(input));
  for (Node node : graph.nodes) {
    out.BeginCall(node.call < 0 ? "copy" : graph.calls[node.call]);
    for (NodeId& operand : node.operands) operand = renamed[operand];
    if (const auto* input = node.As<primitive::Input>()) {
      renamed.push_back(inputs[input->index]);
    } else if (node.As<primitive::Matmul>()) {
      renamed.push_back(MatmulRewriter(chip, options, out).Add(node));
    } else {
      renamed.push_back(out.Add(node.op, node.operands, node.dtype, node.shape));
    }
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    out.AddOutput(graph.outputs[i], renamed[graph.results[i]]);
  }
  return std::move(out).Finish();
}

}  // namespace tilejit::ascend::compile
