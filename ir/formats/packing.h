#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

#include "ir/types/dtype.h"

namespace tilejit::ir {

// An order of a weight's bytes in which matmuls need not transpose them. Each row is cut into runs,
// and the same run of a panel's `rows` rows lies together. So it takes the same bytes, and each
// panel starts where it would in row-major order.
//
// A run is `depth` elements: a matrix [N, K] is stored as [N / rows, K / depth, rows, depth]. In a
// quantized type, `depth` is kQuantizedDepth and the runs are the words of WeightFormat::WordAt.
struct Packing {
  static constexpr uint16_t kQuantizedDepth = 4;

  // Whether rows of so many values are whole runs.
  bool Divides(DType dtype, int64_t values) const;

  explicit operator bool() const { return rows != 0; }
  std::string ToString() const { return absl::StrCat(rows, "x", depth); }
  bool operator==(const Packing&) const = default;

  uint16_t rows = 0;  // 0 if the weight is not packed.
  uint16_t depth = 0;
};

// Moves the bytes of single rows between a packed panel and their plain order.
class PanelOrder {
 public:
  PanelOrder(Packing packing, DType dtype);

  // Calls `move(in_panel, in_row, size)` for the bytes [begin, end) of one of a panel's rows. In a
  // quantized type, those must be whole blocks and activation groups.
  template <typename Move>
  void ForEachRun(int64_t row, int64_t begin, int64_t end, Move move) const {
    for (int64_t start = begin - begin % period_; start < end; start += period_) {
      for (const auto& [offset, size] : runs_) {
        const int64_t first = start + offset, from = std::max(first, begin);
        const int64_t count = std::min(first + size, end) - from;
        const int64_t in_panel = first * rows_ + row * size + from - first;
        // The usual run is one word, whose copy needs no call if its size is a constant.
        count == 4 ? move(in_panel, from, 4) : move(in_panel, from, count);
      }
    }
  }

 private:
  int64_t rows_;
  int64_t period_;                                 // The runs repeat after so many bytes.
  std::vector<std::pair<int64_t, int64_t>> runs_;  // The offset and size of each in a period.
};

}  // namespace tilejit::ir
