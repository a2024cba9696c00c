#include "backends/ascend/compile/epilogue.h"

#include <algorithm>

#include "backends/ascend/compile/matmul_tiles.h"
#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/chip.h"
#include "ir/support/overloaded.h"
#include "ir/support/status.h"

namespace tilejit::ascend::compile {
namespace {

// They come free two at a time, so the cube fills two while the vector cores empty two.
constexpr int kSlotsInGlobalMemory = 4;
// Every mixed kernel of a5 leaves so much, so that those of one launch can share a ring.
constexpr int64_t kRingBytesInUb = kMaxHandedBytes / kVectorCoresPerCluster;

}  // namespace

const ir::tile::op::Move* AsHandover(const ir::tile::Kernel& kernel, const ir::tile::Op& op) {
  const auto* move = op.As<ir::tile::op::Move>();
  const bool crosses = move && kernel.type(move->tile).space == ir::tile::Space::kAcc &&
                       kernel.type(move->result).space == ir::tile::Space::kVec;
  return crosses ? move : nullptr;
}

bool HasHandover(const ir::tile::Kernel& kernel, const ir::tile::Region& region) {
  return std::ranges::any_of(region, [&](const ir::tile::Op& op) {
    const ir::tile::Region* body = BodyOf(op);
    return body ? HasHandover(kernel, *body) : AsHandover(kernel, op) != nullptr;
  });
}

std::optional<ir::tile::Value> SubjectOf(const ir::tile::Op& op) {
  namespace ops = ir::tile::op;
  using Result = std::optional<ir::tile::Value>;
  if (op.As<ops::Symbol>() || op.As<ops::Arith>() || op.As<ops::Read>()) return std::nullopt;
  return Match(
      op.kind, [](const ops::Store& store) -> Result { return store.tile; },
      [](const auto& kind) -> Result {
        if constexpr (requires { kind.result; }) return kind.result;
        return std::nullopt;
      });
}

absl::Status CheckIsElementwise(const ir::tile::Kernel& kernel, const ir::tile::TileType& whole,
                                absl::Span<const ir::tile::Op> epilogue) {
  namespace ops = ir::tile::op;
  if (whole.cols % (kVectorCoresPerCluster * kFractal) != 0) {
    return Refused("the vector cores cannot share ", whole.cols, " columns; use a multiple of ",
                   kVectorCoresPerCluster * kFractal);
  }
  const auto fits = [&](const ir::tile::Op& op) {
    if (BodyOf(op) || op.As<ops::Reduce>() || op.As<ops::Scan>() || op.As<ops::Narrow>() ||
        op.As<ops::Move>()) {
      return false;
    }
    if (!SubjectOf(op)) return true;
    const ir::tile::TileType& type = kernel.type(*SubjectOf(op));
    const bool all_rows = type.rows == whole.rows && type.valid_rows == whole.valid_rows;
    const bool all_cols = type.cols == whole.cols && type.valid_cols == whole.valid_cols;
    if (type.space != ir::tile::Space::kVec) return false;
    if (op.As<ops::Store>()) return all_rows && all_cols;
    return (all_rows || type.rows == 1) && (all_cols || type.cols == 1);
  };
  if (std::ranges::all_of(epilogue, fits)) return absl::OkStatus();
  return Refused("only elementwise ops of an accumulator's shape can follow its move to the ",
                 "vector cores; store it, and do the rest in the next kernel");
}

Extent PushedExtent(const Extent& accumulator) {
  const int64_t rows = accumulator.valid_rows.constant().value_or(accumulator.rows);
  return {ir::RoundUp(rows, kFractal), accumulator.cols, accumulator.valid_rows, accumulator.cols};
}

int64_t LargestPush(const Body& cube) {
  int64_t bytes = 0;
  ForEachStatement(cube.statements, [&](const Statement& statement) {
    const auto* push = std::get_if<Instruction>(&statement.what);
    if (push && push->op == Op::kPush) bytes = std::max(bytes, cube[push->tile(0)].bytes());
  });
  return bytes;
}

Handover RingFor(Chip chip, int64_t pushed_bytes) {
  if (chip == Chip::kA2A3) return {Split::kCols, pushed_bytes, 0, kSlotsInGlobalMemory};
  const int64_t half = pushed_bytes / kVectorCoresPerCluster;
  return {Split::kCols, half, 0, 2 * half <= kRingBytesInUb ? 2 : 1};
}

int64_t BytesInUb(Chip chip, const Handover& ring) {
  if (chip == Chip::kA2A3) return ring.slot_bytes / kVectorCoresPerCluster;
  return std::max(ring.slot_bytes, kRingBytesInUb);
}

Vec PopHalf(Emitter& out, Type type, const Extent& accumulator) {
  Extent half = PushedExtent(accumulator);
  half.valid_cols = half.cols /= kVectorCoresPerCluster;
  const Vec popped = NewVec(out, "popped", type, half);
  out.Emit(Op::kPop, {popped.source});
  Vec copy = Copy(popped);
  out.Emit(Op::kRelease, {});
  return copy;
}

Vec StripOf(const Vec& half, const Part& part) {
  const int64_t pitch = half.extent.cols * ByteSize(half.type);
  const TileId strip = half.out->View(TileOf(half), part.row * pitch, [&](Tile& view) {
    view.name = "strip";
    view.rows = part.extent.rows;
    view.valid_rows = part.extent.valid_rows;
    view.valid_cols = part.extent.valid_cols;
  });
  return {half.out, part.extent, half.type, Vec::kTile, strip};
}

}  // namespace tilejit::ascend::compile
