#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"

#include "backends/ascend/program/vocabulary.h"
#include "ir/types/dim.h"

namespace tilejit::ascend::sim {

struct Shape {
  int64_t rows;
  int64_t cols;
};

using ir::CeilDiv;
using ir::RoundUp;

// Where the elements of a matrix are. Every layout is made of lines (rows or columns), and a
// fractal layout cuts each line into chunks whose elements are adjacent.
class Grid {
 public:
  // The grid of a tile in `space` whose box is `box`. The box gives the pitch and nothing else.
  Grid(Space space, Type type, Layout layout, int64_t base, Shape box);
  // Row-major or column-major, with `stride` elements from line to line.
  static Grid Strided(Type type, Layout layout, int64_t base, int64_t stride);

  // The smallest box that the layout allows. Every box is a multiple of it.
  static Shape Unit(Space space, Type type, Layout layout);

  Type type() const { return type_; }
  int64_t element_bytes() const { return element_bytes_; }
  bool lines_are_rows() const { return lines_are_rows_; }
  int64_t chunk() const { return int64_t{1} << chunk_shift_; }
  int64_t Lines(Shape shape) const { return lines_are_rows_ ? shape.rows : shape.cols; }
  int64_t Length(Shape shape) const { return lines_are_rows_ ? shape.cols : shape.rows; }

  int64_t Address(int64_t line, int64_t position) const {
    return base_ + (line >> 4) * group_stride_ + (line & 15) * line_stride_ +
           (position >> chunk_shift_) * chunk_stride_ + (position & (chunk() - 1)) * element_bytes_;
  }
  int64_t AddressOf(int64_t row, int64_t col) const {
    return lines_are_rows_ ? Address(row, col) : Address(col, row);
  }

  // The grid that starts at an element, which must start a fractal.
  Grid From(int64_t row, int64_t col) const;
  Grid Transposed() const;

  // Calls visit(line, position, count) for runs of at most `limit` adjacent elements.
  template <typename Visit>
  void ForEachRun(Shape shape, int64_t limit, Visit visit) const {
    const int64_t lines = Lines(shape), length = Length(shape), step = std::min(chunk(), limit);
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t at = 0; at < length; at += step) visit(line, at, std::min(step, length - at));
    }
  }

  // Calls visit(begin, end) for the byte ranges that hold `shape`, whole chunks at a time, joining
  // those that touch. Stops when it returns false.
  void ForEachRange(Shape shape, absl::FunctionRef<bool(int64_t, int64_t)> visit) const;

  bool operator==(const Grid&) const = default;

 private:
  Type type_;
  bool lines_are_rows_;
  int chunk_shift_ = 40;  // A plain line is one chunk.
  int64_t element_bytes_;
  int64_t base_;
  int64_t line_stride_ = 0;
  int64_t group_stride_ = 0;  // From one group of 16 lines to the next.
  int64_t chunk_stride_ = 0;
};

}  // namespace tilejit::ascend::sim
