#include "backends/ascend/compile/weight_panels.h"

#include <algorithm>
#include <vector>

#include "backends/ascend/compile/plain_operands.h"
#include "backends/ascend/program/costs.h"

namespace tilejit::ascend::compile {
namespace {

// Two panels are in use at a time, while the stored weight streams through the rest of L2. A weight
// that fills at most half of it stays whole.
constexpr int64_t kPanelsInL2 = 5;
// A narrower panel would leave cubes idle.
constexpr int64_t kPanelGranule = 512;
// Each is code of its own.
constexpr int64_t kMaxPanels = 32;
// The sums pass through memory, which costs more than it saves unless they are far fewer than the
// weights.
constexpr int64_t kLeastDepthPerRow = 8;
constexpr int kMaxSlicedOps = 8;

bool IsComputed(ir::Expr x) {
  const ir::Node node = x.node();
  if (node.As<ir::primitive::Transpose>()) return IsComputed({x.builder(), node.operands[0]});
  return node.As<ir::primitive::Map>();
}

// A slice of `x`, computed from slices of its operands as far as `ops` maps and transposes back.
ir::Expr SliceOfSources(ir::Expr x, int axis, int64_t first, int64_t count, int ops) {
  ir::Node node = x.node();
  const auto* transpose = node.As<ir::primitive::Transpose>();
  if (ops == 0 || !(transpose || IsComputed(x))) return ir::Slice(x, axis, first, count);
  for (ir::NodeId& id : node.operands) {
    const ir::Expr operand(x.builder(), id);
    const int own = transpose ? transpose->axes[axis] : axis - (x.rank() - operand.rank());
    if (own < 0 || operand.shape()[own] == 1) continue;
    id = SliceOfSources(operand, own, first, count, ops - 1).id();
  }
  node.shape[axis] = count;
  return {x.builder(), x.builder().Add(node.op, node.operands, node.dtype, node.shape)};
}

}  // namespace

std::optional<ir::NodeId> MultiplyInPanels(Chip chip, ir::PrimitiveBuilder& out,
                                           const ir::Node& matmul) {
  const auto& op = *matmul.As<ir::primitive::Matmul>();
  const ir::Expr x(out, matmul.operands[0]), w(out, matmul.operands[1]);
  const ir::DType dtype = CommonType(out.graph(), matmul);
  const bool expands = op.quantization || w.dtype() != dtype || IsComputed(w);
  if (!expands || !ir::IsFloat(dtype) || op.packing || w.rank() != 2) return std::nullopt;
  const int64_t width = w.shape()[0].constant().value_or(0);
  const int64_t depth = x.width().constant().value_or(0);
  const int64_t rows = ir::ElementCount(x.WithWidth(1)).Evaluate(out.graph().TypicalSymbols());
  if (depth == 0 || rows > depth / kLeastDepthPerRow) return std::nullopt;

  const int64_t fitting = RatesOf(chip).l2_bytes / kPanelsInL2 / ir::ByteSize(dtype) / depth;
  if (width <= kPanelsInL2 * fitting / 2) return std::nullopt;
  const int64_t panels = std::min(ir::CeilDiv(width, std::max<int64_t>(fitting, 1)), kMaxPanels);
  const int64_t step = ir::RoundUp(ir::CeilDiv(width, panels), kPanelGranule);
  const int64_t block = std::max<int64_t>(op.quantization ? op.quantization->scale_rows : 1, 1);
  if (width <= step || step % block != 0) return std::nullopt;

  std::vector<ir::Expr> parts;
  for (int64_t first = 0; first < width; first += step) {
    const int64_t count = std::min(step, width - first);
    std::vector<ir::Expr> operands = {SliceOfSources(w, 0, first, count, kMaxSlicedOps)};
    for (size_t i = 2; i < matmul.operands.size(); ++i) {
      operands.push_back(
          ir::Slice({out, matmul.operands[i]}, 0, first / block, ir::CeilDiv(count, block)));
    }
    parts.push_back(x.Apply(matmul.op, operands, matmul.dtype, x.WithWidth(count)));
  }
  // The cubes store their sums as they are, so that the vector cores are free for the next panel.
  return ir::Concat(parts, x.rank() - 1)
      .Apply(ir::primitive::Stored{}, {}, matmul.dtype, matmul.shape)
      .id();
}

}  // namespace tilejit::ascend::compile
