// The machine's limits, for the roofline. The variant names the probe.
#include <immintrin.h>
#include <omp.h>

#include "benchmarks/native/contender.h"
#include "benchmarks/native/rows.h"

#if !defined(__AVX2__) || !defined(__FMA__)
#error "the probes need AVX2 and FMA"
#endif

namespace bench {
namespace {

// What each thread does in one run. roofline.py has the same numbers.
constexpr int64_t kOperations = int64_t{7} << 25;
constexpr int64_t kBytes = int64_t{32} << 20;

#ifdef __AVX512BW__
#define BENCH_VECTOR "%%zmm"
constexpr int kVectorBytes = 64;
#else
#define BENCH_VECTOR "%%ymm"
constexpr int kVectorBytes = 32;
#endif
#define BENCH_INPUT BENCH_VECTOR "15"
#define BENCH_SPARE BENCH_VECTOR "14"
#define BENCH_SUM BENCH_VECTOR "\\sum"
#define BENCH_OP(name, a, b, out) name " " a ", " b ", " out "\n"

// In assembly, so that no compiler can add to the loop or take from it. Fourteen independent sums
// cover the latency of two multipliers.
#define BENCH_PEAK_LOOP(operand_bytes, instructions)                                           \
  int64_t trips = kOperations / (14 * 2 * kVectorBytes / (operand_bytes));                     \
  asm volatile("vzeroall\n1:\n.irp sum, 0,1,2,3,4,5,6,7,8,9,10,11,12,13\n" instructions        \
               ".endr\ndec %0\njg 1b\nvzeroupper\n"                                            \
               : "+r"(trips)                                                                   \
               :                                                                               \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                 "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

void Fma() { BENCH_PEAK_LOOP(4, BENCH_OP("vfmadd231ps", BENCH_INPUT, BENCH_INPUT, BENCH_SUM)); }

#ifdef __AVX512BF16__
void Bf16() { BENCH_PEAK_LOOP(2, BENCH_OP("vdpbf16ps", BENCH_INPUT, BENCH_INPUT, BENCH_SUM)); }
#else
void Bf16() { Fma(); }
#endif

#ifdef __AVX512VNNI__
void Bytes() { BENCH_PEAK_LOOP(1, BENCH_OP("vpdpbusd", BENCH_INPUT, BENCH_INPUT, BENCH_SUM)); }
void Nibbles() { Bytes(); }
#else
// Exact on any bytes, once they are widened to 16 bits.
void Bytes() {
  BENCH_PEAK_LOOP(2, BENCH_OP("vpmaddwd", BENCH_INPUT, BENCH_INPUT, BENCH_SPARE)
                         BENCH_OP("vpaddd", BENCH_SPARE, BENCH_SUM, BENCH_SUM));
}

// Exact only for small codes. Widening the sums, once in a group, counts as free.
void Nibbles() {
  BENCH_PEAK_LOOP(1, BENCH_OP("vpmaddubsw", BENCH_INPUT, BENCH_INPUT, BENCH_SPARE)
                         BENCH_OP("vpaddw", BENCH_SPARE, BENCH_SUM, BENCH_SUM));
}
#endif

class Peak final : public Contender {
 public:
  explicit Peak(void (*loop)()) : loop_(loop) {}
  void Prepare(const Arrays&, int) override {}
  void Run(int64_t) override {
#pragma omp parallel
    loop_();
  }

 private:
  void (*const loop_)();
};

// Reads the next stretch of a buffer that no cache holds. One stream cannot fill the bus.
class Memory final : public Contender {
 public:
  void Prepare(const Arrays&, int) override { Buffer(); }
  void Run(int64_t) override {
#pragma omp parallel
    {
      constexpr int64_t kStreams = 8, kLine = 64, kStreamBytes = kBytes / kStreams;
      // The streams are staggered, or they would all fall in one set of the cache.
      const char* const start = &Buffer()[(next_ + omp_get_thread_num()) % kStretches * kBytes];
      __m256i sum = _mm256_setzero_si256();
      for (int64_t at = 0; at < kStreamBytes; at += kLine) {
        for (int64_t stream = 0; stream < kStreams; ++stream) {
          const char* const line = start + stream * (kStreamBytes + kStagger) + at;
          sum ^= _mm256_loadu_si256(reinterpret_cast<const __m256i*>(line));
        }
      }
      asm volatile("" : : "x"(sum));
    }
    next_ += omp_get_max_threads();
  }

 private:
  static constexpr int64_t kStretches = 12, kStagger = 512;

  static const std::vector<char>& Buffer() {
    static const std::vector<char> buffer(kStretches * kBytes + 8 * kStagger, 1);
    return buffer;
  }

  int64_t next_ = 0;
};

// The reads and writes of a row op, with next to no arithmetic.
void Traffic(const Row& row) {
  if (row.residual == nullptr) {
    for (int64_t i = 0; i < row.width; ++i) row.y[i] = 2 * row.x[i];
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < row.width; ++i) {
    const float sum = row.x[i] + row.residual[i];
    row.sum[i] = sum;
    row.y[i] = sum * row.gamma[i];
  }
}

}  // namespace

std::unique_ptr<Contender> MakeContender(const Layer& layer) {
  if (layer.variant == "traffic") return std::make_unique<RowLoop>(layer, Traffic);
  if (layer.variant == "memory") return std::make_unique<Memory>();
  if (layer.variant == "fma") return std::make_unique<Peak>(Fma);
  if (layer.variant == "bf16") return std::make_unique<Peak>(Bf16);
  return std::make_unique<Peak>(layer.variant == "bytes" ? Bytes : Nibbles);
}

std::string Version() { return std::to_string(8 * kVectorBytes) + "-bit"; }

}  // namespace bench
