#include "ir/tile/ranges.h"

#include <algorithm>
#include <numeric>

#include "ir/support/overloaded.h"

namespace tilejit::ir::tile {
namespace {

// A result that might wrap could be anything.
Range Between(std::initializer_list<__int128_t> corners, __int128_t multiple) {
  const auto [lowest, highest] = std::minmax(corners);
  const Range any;
  if (lowest < any.lowest || highest > any.highest) return any;
  return {static_cast<int64_t>(lowest), static_cast<int64_t>(highest),
          multiple > any.highest ? 1 : static_cast<int64_t>(multiple)};
}

// The pieces of a span that is a multiple of `multiple`.
Range PieceSize(int64_t step, int64_t multiple) {
  const int64_t unit = std::gcd(step, multiple);
  return {unit, step, unit};
}

}  // namespace

Ranges::Ranges(const Kernel& kernel) : ranges_(kernel), minimum_(kernel) {
  Visit(kernel, kernel.body);
}

Range Ranges::Of(Index index) const {
  if (index.value()) return ranges_[*index.value()];
  const int64_t constant = *index.constant();
  return {constant, constant, constant == Range().lowest ? 1 : std::abs(constant)};
}

bool Ranges::AtMost(Index a, Index b) const {
  if (a == b || Of(a).highest <= Of(b).lowest) return true;
  const op::Arith* minimum = a.value() ? minimum_[*a.value()] : nullptr;
  return minimum && std::ranges::count(minimum->operands, b) > 0;
}

Range Ranges::OfArith(const op::Arith& arith) const {
  const ScalarKind kind = Info(arith.op).kind;
  if (kind == ScalarKind::kComparison || kind == ScalarKind::kLogic) return {0, 1};
  if (arith.op == ScalarOp::kCast) return Of(arith.operands[0]);
  if (arith.operands.size() < 2) return {};
  const Range a = Of(arith.operands.end()[-2]);
  const Range b = Of(arith.operands.back());
  const __int128_t low = a.lowest;
  const __int128_t high = a.highest;
  const int64_t common = std::gcd(a.multiple, b.multiple);
  switch (arith.op) {
    case ScalarOp::kAdd:
      return Between({low + b.lowest, high + b.highest}, common);
    case ScalarOp::kSub:
      return Between({low - b.highest, high - b.lowest}, common);
    case ScalarOp::kMul:
      return Between({low * b.lowest, low * b.highest, high * b.lowest, high * b.highest},
                     static_cast<__int128_t>(a.multiple) * b.multiple);
    case ScalarOp::kDiv:
      return b.lowest > 0 && b.lowest == b.highest ? Between({low / b.lowest, high / b.lowest}, 1)
                                                   : Range{};
    case ScalarOp::kMin:
      return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest), common};
    case ScalarOp::kMax:
      return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest), common};
    case ScalarOp::kSelect:
      return {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest), common};
    default:  // Not an op on indices; the verifier says so.
      return {};
  }
}

void Ranges::Visit(const Kernel& kernel, const Region& region) {
  for (const Op& op : region) {
    Match(
        op.kind, [&](const op::Symbol& symbol) { ranges_[symbol.result].lowest = 0; },
        [&](const op::Block& block) {
          const GridAxis& axis = kernel.grid[block.axis];
          const int64_t step = axis.groups == 0 ? axis.step : 1;
          const int64_t last = std::max<int64_t>(axis.extent.constant().value_or(kOverflow), 1) - 1;
          const int64_t unit = std::gcd(step, axis.least_step);
          ranges_[block.start] = {0, last / unit * unit, unit};
          ranges_[block.size] = PieceSize(step, std::gcd(unit, axis.extent.KnownMultiple()));
        },
        [&](const op::Arith& arith) {
          ranges_[arith.result] = OfArith(arith);
          if (arith.op == ScalarOp::kMin) minimum_[arith.result] = &arith;
        },
        [&](const op::Read& read) {
          const DType dtype = kernel.buffers[read.buffer].dtype;
          ranges_[read.result] = {Lowest(dtype), Highest(dtype)};
        },
        [&](const op::Collapse& collapse) {
          ranges_[collapse.result] = {Lowest(DType::kI32), Highest(DType::kI32)};
        },
        [&](const op::For& loop) {
          const Range begin = Of(loop.begin);
          const Range end = Of(loop.end);
          const int64_t last = end.highest > begin.lowest ? end.highest - 1 : begin.lowest;
          ranges_[loop.start] = {begin.lowest, last, std::gcd(begin.multiple, loop.step)};
          ranges_[loop.size] = PieceSize(loop.step, std::gcd(begin.multiple, end.multiple));
        },
        [](const auto&) {});
    if (const Region* body = BodyOf(op)) Visit(kernel, *body);
  }
}

}  // namespace tilejit::ir::tile
