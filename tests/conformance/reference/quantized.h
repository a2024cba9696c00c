#pragma once

#include <optional>

#include "tests/conformance/reference/array.h"
#include "tests/conformance/reference/blocks.h"

// An Array of a quantized type holds its bytes, and its last size counts them.
namespace tilejit::reference {

// A quantized tensor's values are `scaled - offsets`. A matmul may sum the two apart.
struct Decoded {
  Array scaled;
  std::optional<Array> offsets;
};
Decoded Decode(const Array& quantized);

// The very values of a quantized tensor, as f32. Any other tensor stays as it is.
Array Dequantized(const Array& x);

}  // namespace tilejit::reference
