#pragma once

#include <random>
#include <vector>

#include "ir/formats/weight_format.h"

namespace tilejit::cli {

// Draws blocks of a quantized type. Their codes and integer scales are random bits, and no code is
// NaN. Their float scales give the values a chosen deviation, and a mean near 0.
class BlockSource {
 public:
  explicit BlockSource(ir::DType dtype);

  // The root mean square of the values if every float scale is 1, as it is for a type that has
  // none.
  double gain() const { return gain_; }
  void Draw(double deviation, std::mt19937_64& bits, char* block) const;

 private:
  void DrawBits(std::mt19937_64& bits, uint8_t* block) const;

  const ir::WeightFormat& format_;
  double gain_;
  double minimum_for_scale_ = 0;  // The ratio of the two floats that centres the values.
};

// The bits of the float of this encoding that is nearest to `number`.
uint32_t NearestBits(const ir::Encoding& encoding, double number);

}  // namespace tilejit::cli
