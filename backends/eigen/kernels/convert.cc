#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

#include "Eigen/Core"

#include "backends/eigen/kernels/loops.h"

namespace tilejit::eigen::loops {
namespace {

// The types that are stored as plain bits, so that their loops vectorize.
enum class Bool : uint8_t {};
enum class F16 : uint16_t {};
enum class BF16 : uint16_t {};

template <typename Use>
void WithType(ir::DType dtype, Use use) {
  switch (dtype) {
    case ir::DType::kBool:
      return use(Bool{});
    case ir::DType::kU8:
      return use(uint8_t{});
    case ir::DType::kI8:
      return use(int8_t{});
    case ir::DType::kI16:
      return use(int16_t{});
    case ir::DType::kI32:
      return use(int32_t{});
    case ir::DType::kI64:
      return use(int64_t{});
    case ir::DType::kF16:
      return use(F16{});
    case ir::DType::kBF16:
      return use(BF16{});
    case ir::DType::kF32:
      return use(float{});
    default:  // No primitive has a quantized type.
      return;
  }
}

template <typename T>
T Decode(T x) {
  return x;
}
int8_t Decode(Bool x) { return x != Bool{}; }
float Decode(F16 x) { return Eigen::numext::bit_cast<Eigen::half>(static_cast<uint16_t>(x)); }
float Decode(BF16 x) { return std::bit_cast<float>(static_cast<uint32_t>(x) << 16); }

// Eigen's own rounding branches, which keeps its loop scalar.
BF16 RoundToBF16(float x) {
  const uint32_t bits = std::bit_cast<uint32_t>(x);
  const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return static_cast<BF16>((x == x ? rounded : bits | 0x400000) >> 16);
}

template <typename Integer>
Integer Saturate(float x) {
  using Limits = std::numeric_limits<Integer>;
  if (x >= static_cast<float>(Limits::max())) return Limits::max();
  if (x <= static_cast<float>(Limits::min())) return Limits::min();
  return x == x ? static_cast<Integer>(x) : 0;
}

template <typename To, typename From>
To Encode(From x) {
  if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<Bool>(x != 0);
  } else if constexpr (std::is_same_v<To, F16>) {
    return F16{Eigen::numext::bit_cast<uint16_t>(Eigen::half(static_cast<float>(x)))};
  } else if constexpr (std::is_same_v<To, BF16>) {
    return RoundToBF16(static_cast<float>(x));
  } else if constexpr (std::is_integral_v<To> && std::is_same_v<From, float>) {
    return Saturate<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

// Casts as many whole packets as there is an instruction for, and returns how far it came.
template <typename From, typename To>
int64_t CastPackets(const From* /*in*/, To* /*out*/, int64_t /*count*/) {
  return 0;
}

#ifdef __F16C__
int64_t CastPackets(const F16* in, float* out, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i));
    _mm256_storeu_ps(out + i, _mm256_cvtph_ps(halves));
  }
  return i;
}

int64_t CastPackets(const float* in, F16* out, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
  }
  return i;
}
#endif

template <typename From, typename To>
void CastRun(const From* in, To* out, int64_t count) {
  if constexpr (std::is_same_v<From, To> && !std::is_same_v<To, Bool>) {
    std::memmove(out, in, count * sizeof(To));
  } else {
    const int64_t done = CastPackets(in, out, count);
    Transform<To>(
        out + done, count - done, [](From x) { return Encode<To>(Decode(x)); }, in + done);
  }
}

}  // namespace

void Cast(ir::DType from, const void* in, ir::DType to, void* out, int64_t count) {
  WithType(from, [&]<typename From>(From) {
    WithType(to, [&]<typename To>(To) {
      CastRun(static_cast<const From*>(in), static_cast<To*>(out), count);
    });
  });
}

void Copy(int element_bytes, const std::byte* in, int64_t in_stride, std::byte* out,
          int64_t out_stride, int64_t count) {
  WithBits(element_bytes, [=]<typename T>(T value) {
    constexpr int64_t kSize = sizeof(T);
    if (out_stride == kSize && in_stride == kSize) {
      std::memcpy(out, in, count * kSize);
    } else if (out_stride == kSize && in_stride == 0) {
      std::memcpy(&value, in, kSize);
      for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * kSize, &value, kSize);
    } else {
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(out + i * out_stride, in + i * in_stride, kSize);
      }
    }
  });
}

}  // namespace tilejit::eigen::loops
