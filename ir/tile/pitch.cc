#include "ir/tile/pitch.h"

#include "ir/support/status.h"

namespace tilejit::ir::tile {

Pitches::Pitches(const Kernel& kernel, const Ranges& ranges)
    : kernel_(kernel), ranges_(ranges), narrowed_from_(kernel) {
  Visit(kernel.body);
}

void Pitches::Visit(const Region& region) {
  for (const Op& op : region) {
    if (const auto* narrow = op.As<op::Narrow>()) {
      narrowed_from_[narrow->result] =
          narrowed_from_[narrow->tile].value_or(kernel_.type(narrow->tile).valid_rows);
    }
    if (const Region* body = BodyOf(op)) Visit(*body);
  }
}

bool Pitches::SamePitch(Index a, Index b) const {
  const int64_t lowest = std::min(ranges_.Of(a).lowest, ranges_.Of(b).lowest);
  const int64_t highest = std::max(ranges_.Of(a).highest, ranges_.Of(b).highest);
  return a == b || CeilDiv(lowest, kFractalRows) == CeilDiv(highest, kFractalRows);
}

absl::StatusOr<bool> Pitches::IsCompact(Value accumulator, Reader reader) const {
  const TileType& type = kernel_.type(accumulator);
  if (type.space != Space::kAcc || type.layout != Layout::kNz) return false;
  const Index written = narrowed_from_[accumulator].value_or(type.valid_rows);
  const bool box_fits = SamePitch(written, type.rows);
  const bool compact_fits = SamePitch(written, type.valid_rows);
  if (box_fits && (compact_fits || reader != Reader::kAccumulate)) return false;
  if (compact_fits && reader != Reader::kMove) return true;
  // A single strip has no pitch.
  if (ranges_.AtMost(type.valid_cols, kFractalRows)) return false;

  if (reader == Reader::kMove) {
    return Refused(
        "the cube wrote this accumulator at the pitch of its valid rows, but a move "
        "reads at the pitch of its box, ",
        type.rows, " rows; store it instead, or make the box the valid rows rounded up to 16");
  }
  return Refused(
      "this accumulator was narrowed after the cube wrote it, and keeps the pitch of "
      "the rows that it had then; narrow the left operand before the matmul instead");
}

}  // namespace tilejit::ir::tile
