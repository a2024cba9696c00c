#include "backends/ascend/sim/grid.h"

#include <bit>

namespace tilejit::ascend::sim {
namespace {

bool LinesAreRows(Layout layout) {
  return layout == Layout::kND || layout == Layout::kNZ || layout == Layout::kZZ;
}

int64_t ChunkOf(Space space, Type type) {
  if (space == Space::kAcc) return 16;
  return type == Type::kE8M0 ? 2 : 32 / ByteSize(type);
}

}  // namespace

Grid::Grid(Space space, Type type, Layout layout, int64_t base, Shape box)
    : type_(type),
      lines_are_rows_(LinesAreRows(layout)),
      element_bytes_(ByteSize(type)),
      base_(base) {
  if (layout == Layout::kND || layout == Layout::kDN) {
    line_stride_ = Length(box) * element_bytes_;
    group_stride_ = 16 * line_stride_;
    return;
  }
  chunk_shift_ = std::countr_zero(static_cast<uint64_t>(ChunkOf(space, type)));
  line_stride_ = chunk() * element_bytes_;
  const bool group_by_group = layout == Layout::kZZ || layout == Layout::kNN;
  group_stride_ = 16 * (group_by_group ? Length(box) * element_bytes_ : line_stride_);
  chunk_stride_ = (group_by_group ? 16 : Lines(box)) * line_stride_;
}

Grid Grid::Strided(Type type, Layout layout, int64_t base, int64_t stride) {
  return Grid(Space::kUb, type, layout, base, {stride, stride});
}

Shape Grid::Unit(Space space, Type type, Layout layout) {
  const int64_t lines = layout == Layout::kND || layout == Layout::kDN ? 1 : 16;
  const int64_t length = ChunkOf(space, type);
  return LinesAreRows(layout) ? Shape{lines, length} : Shape{length, lines};
}

Grid Grid::From(int64_t row, int64_t col) const {
  Grid moved = *this;
  moved.base_ = AddressOf(row, col);
  return moved;
}

Grid Grid::Transposed() const {
  Grid turned = *this;
  turned.lines_are_rows_ = !lines_are_rows_;
  return turned;
}

void Grid::ForEachRange(Shape shape, absl::FunctionRef<bool(int64_t, int64_t)> visit) const {
  const int64_t lines = Lines(shape), length = Length(shape);
  const bool plain = chunk_stride_ == 0;
  // The chunks of this many lines lie one after another.
  const int64_t stacked = plain ? 1 : group_stride_ == 16 * line_stride_ ? lines : 16;
  int64_t begin = base_, end = base_;
  for (int64_t line = 0; line < lines; line += stacked) {
    const int64_t bytes =
        plain ? length * element_bytes_ : std::min(stacked, lines - line) * line_stride_;
    for (int64_t position = 0; position < length; position += chunk()) {
      const int64_t address = Address(line, position);
      if (address != end) {
        if (!visit(begin, end)) return;
        begin = address;
      }
      end = address + bytes;
    }
  }
  visit(begin, end);
}

}  // namespace tilejit::ascend::sim
