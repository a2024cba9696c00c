#pragma once

#include <optional>

#include "tests/conformance/reference/array.h"

// The quantized types, each written out from its own definition and not from the library's table.
// An Array of such a type holds its bytes, and its last size counts them.
namespace tilejit::reference {

struct Block {
  int values;
  int bytes;
};
// Nothing for a type that is not quantized.
std::optional<Block> BlockOf(ir::DType dtype);

// A quantized tensor's values are `scaled - offsets`. A matmul may sum the two apart.
struct Decoded {
  Array scaled;
  std::optional<Array> offsets;
};
Decoded Decode(const Array& quantized);

// The values of f32 `x` once each 32 are converted to MX with elements of `format`.
Array RoundedToMx(Array x, ir::DType format);

}  // namespace tilejit::reference
