#pragma once

#include <random>

#include "ir/formats/weight_format.h"

namespace tilejit::cli {

// The root mean square of a format's random codes, before any scale.
double CodeDeviation(const ir::WeightFormat& format);

// Fills one block with random codes, none of them NaN. If the block holds its own scales, they give
// its values about this deviation.
void DrawBlock(const ir::WeightFormat& format, double deviation, std::mt19937_64& bits,
               char* block);

// The e8m0 byte that is nearest to a positive scale.
char NearestE8M0(double scale);

}  // namespace tilejit::cli
