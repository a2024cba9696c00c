#pragma once

#include "backends/cpu/emit/frame.h"
#include "backends/cpu/matmul/scheme.h"

namespace tilejit::cpu {

// Where bytes are multiplied as unsigned by signed, i8 weights get a bias. That adds the bias times
// a left row's sum to each of the row's results, which this takes off again.
void RemoveBias(Frame& frame, const tile::op::Mma& mma, const Scheme& scheme);

}  // namespace tilejit::cpu
