#pragma once

#include <cstdint>
#include <limits>

#include "ir/tile/tile_ir.h"

namespace tilejit::ir::tile {

// What holds of an index for every task and every value of the symbols.
struct Range {
  int64_t lowest = std::numeric_limits<int64_t>::min();
  int64_t highest = std::numeric_limits<int64_t>::max();
  int64_t multiple = 1;  // The index is a multiple of this; 0 if the index is 0.
};

// The ranges of a kernel's indices. The kernel's values must be defined before their uses.
class Ranges {
 public:
  explicit Ranges(const Kernel& kernel);

  Range Of(Index index) const;
  // Whether a <= b is certain.
  bool AtMost(Index a, Index b) const;

 private:
  void Visit(const Kernel& kernel, const Region& region);
  Range OfArith(const op::Arith& arith) const;

  ValueMap<Range> ranges_;
  ValueMap<const op::Arith*> minimum_;  // Set if the value is a minimum of two others.
};

}  // namespace tilejit::ir::tile
