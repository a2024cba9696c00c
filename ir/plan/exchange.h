#pragma once

#include <cstdint>

#include "ir/types/dim.h"
#include "ir/types/dtype.h"

namespace tilejit::ir {

inline constexpr int kMaxRanks = 4096;

// The ways in which data crosses ranks, each with its buffers. All buffers are dense.
enum class ExchangeKind : uint8_t {
  // (source [width], result [width]), f32 or i32. The sum over the ranks, in a fixed order, with
  // the same bits on each.
  kAllReduce,
  // (source [ranks, width], result [ranks, width]). Row r of rank s becomes row s of rank r.
  kBlocks,
  // (source [source_rows, width], picks, lands, result [result_rows, width]), where picks and lands
  // are i32 [ranks, positions]. Rank s sends its row picks[r][m] to rank r, which stores it as its
  // row lands[s][m]. The two are both -1, for no row, or both in range. Other rows of the result
  // are unspecified.
  kRows,
};

// A step that all ranks take together. They agree on all of it but `source_rows`.
struct Exchange {
  ExchangeKind kind;
  DType dtype;
  int64_t ranks = 0;  // 0 for kAllReduce, which serves any number.
  Dim width;
  Dim positions;
  Dim source_rows;
  Dim result_rows;
  // Whether an element's sum must not depend on where in the buffer it is.
  bool batch_invariant = false;
  bool operator==(const Exchange&) const = default;
};

}  // namespace tilejit::ir
