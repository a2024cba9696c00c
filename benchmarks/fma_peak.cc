#include "benchmarks/fma_peak.h"

namespace tilejit::bench {

#ifdef __x86_64__

bool CanProbeFma() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

// In assembly, so that no compiler can add to the loop or take from it. Twelve independent sums
// cover the latency of two FMA units.
void RunFmaProbe(int64_t flops) {
  constexpr int64_t kFlopsPerTrip = int64_t{12} * 8 * 2;
  int64_t trips = flops / kFlopsPerTrip;
  asm volatile(
      "vzeroall\n"
      "1:\n"
      ".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n"
      "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\sum\n"
      ".endr\n"
      "dec %0\n"
      "jg 1b\n"
      "vzeroupper\n"
      : "+r"(trips)
      :
      : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
        "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}

#else

bool CanProbeFma() { return false; }
void RunFmaProbe(int64_t) {}

#endif

}  // namespace tilejit::bench
