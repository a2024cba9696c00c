#pragma once

#include <cstdint>

namespace tilejit::bench {

bool CanProbeFma();

// Does `flops` floating-point operations as AVX2 fused multiply-adds on registers alone.
void RunFmaProbe(int64_t flops);

}  // namespace tilejit::bench
