#pragma once

#include "tests/conformance/reference/array.h"

// The floats of 8 bits or fewer, from the Open Compute Project's specifications of MX and of FP8.
namespace tilejit::reference {

double E8M0(int byte);
double E2M1(int code);
double E4M3(int byte);

// The values of f32 `x` once each 32 are converted to MX with elements of `format`.
Array RoundedToMx(Array x, ir::DType format);

}  // namespace tilejit::reference
