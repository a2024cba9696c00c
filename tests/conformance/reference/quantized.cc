#include "tests/conformance/reference/quantized.h"

#include <vector>

namespace tilejit::reference {

Decoded Decode(const Array& quantized) {
  const Block& block = *BlockOf(quantized.dtype);
  const Shape shape = WithWidth(quantized.shape, quantized.width() / block.bytes * block.values);
  Decoded decoded{{ir::DType::kF32, shape}};
  if (block.has_offsets()) decoded.offsets = decoded.scaled;
  std::vector<int> bytes;
  for (Number byte : quantized.data) {
    bytes.push_back(byte.integer);
    if (bytes.size() < block.bytes) continue;
    for (int i = 0; i < block.values; ++i) {
      const Terms terms = block.decode(bytes, i);
      decoded.scaled.data.push_back(Number::Float(terms.scaled));
      if (decoded.offsets) decoded.offsets->data.push_back(Number::Float(terms.offset));
    }
    bytes.clear();
  }
  return decoded;
}

// In every type both terms are exact in f32, so only their difference is rounded.
Array Dequantized(const Array& x) {
  if (!BlockOf(x.dtype)) return x;
  auto [scaled, offsets] = Decode(x);
  if (!offsets) return Rounded(scaled);
  return Rounded(Zip(ir::DType::kF32, scaled, *offsets,
                     [](Number a, Number b) { return Number::Float(a.lo - b.lo); }));
}

}  // namespace tilejit::reference
