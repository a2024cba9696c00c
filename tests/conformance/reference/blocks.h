#pragma once

#include <vector>

#include "absl/strings/string_view.h"

#include "ir/types/dtype.h"

// The quantized types, each written out from its own definition and not from the library's table.
namespace tilejit::reference {

// A value is `scaled - offset`.
struct Terms {
  double scaled;
  double offset = 0;
};

struct Block {
  absl::string_view type;
  int values;
  int bytes;
  Terms (*decode)(const std::vector<int>& block, int value);
  // The first byte of each f16: the scale, and then the minimum if the type has one.
  std::vector<int> halves;

  bool has_offsets() const { return halves.size() == 2; }
};

// Null for a type that is not quantized.
const Block* BlockOf(ir::DType dtype);

}  // namespace tilejit::reference
