#pragma once

#include "ir/formats/fields.h"

namespace tilejit::ir {

// The grids of GGUF's IQ types. A digit is the rank of a value among those that its grid uses.
const Codebook& Iq1Grid();
const Codebook& Iq2XxsGrid();
const Codebook& Iq2XsGrid();
const Codebook& Iq2SGrid();
const Codebook& Iq3XxsGrid();
const Codebook& Iq3SGrid();

// The codebooks of Codebook::Rule.
const Codebook& EvenParitySigns();
const Codebook& TernaryDigits();

}  // namespace tilejit::ir
