#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace tilejit::ir {

// An order of a weight's elements in which matmuls need not transpose them: a matrix [N, K] is
// stored as [N / rows, K / depth, rows, depth]. Both divide, so it takes the same bytes, and each
// panel of `rows` rows starts where it would in row-major order.
struct Packing {
  uint16_t rows = 0;  // 0 if the weight is not packed.
  uint16_t depth = 0;

  explicit operator bool() const { return rows != 0; }
  // The place of element (n, k) in a matrix whose rows hold `width` values.
  int64_t Place(int64_t n, int64_t k, int64_t width) const {
    return (n - n % rows) * width + (k - k % depth) * rows + n % rows * depth + k % depth;
  }
  std::string ToString() const { return absl::StrCat(rows, "x", depth); }
  bool operator==(const Packing&) const = default;
};

}  // namespace tilejit::ir
