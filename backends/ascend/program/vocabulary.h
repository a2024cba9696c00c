#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

#include "ir/types/dtype.h"

// The small enums of a program, and their names in its text.
namespace tilejit::ascend {

enum class Chip : uint8_t { kA2A3, kA5 };
enum class Core : uint8_t { kCube, kVector };
enum class Pipe : uint8_t { kS, kV, kM, kMte1, kMte2, kMte3, kFix };
// The on-chip buffers. UB belongs to a vector core, and the others to the cube.
enum class Space : uint8_t { kUb, kL1, kLeft, kRight, kAcc, kBias, kLeftScale, kRightScale };
// kND is row-major and kDN column-major. The others are fractal: the first letter is the order of
// the blocks, and the second the order within one.
enum class Layout : uint8_t { kND, kDN, kNZ, kZN, kZZ, kNN };
enum class Type : uint8_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kI64,
  kF16,
  kBF16,
  kF32,
  kE4M3,
  kE5M2,
  kE8M0,
  kE2M1x2  // A byte that holds two values, the first in its low half. Extents count the bytes.
};
enum class Comparison : uint8_t { kEq, kNe, kLt, kLe, kGt, kGe };
// kNone is for conversions that are exact, or between integers.
enum class Rounding : uint8_t { kNone, kNearestEven, kTruncate, kFloor };
enum class Saturation : uint8_t { kOff, kOn };
// How a hand-over shares a tile between the two vector cores.
enum class Split : uint8_t { kNone, kRows, kCols };

template <typename... Words>
constexpr std::array<absl::string_view, sizeof...(Words)> WordList(Words... words) {
  return {words...};
}

// The names of an enum's values, in order.
template <typename Enum>
inline constexpr std::nullptr_t kNames = nullptr;
template <>
inline constexpr auto kNames<Chip> = WordList("a2a3", "a5");
template <>
inline constexpr auto kNames<Core> = WordList("cube", "vector");
template <>
inline constexpr auto kNames<Pipe> = WordList("s", "v", "m", "mte1", "mte2", "mte3", "fix");
template <>
inline constexpr auto kNames<Space> =
    WordList("ub", "l1", "left", "right", "acc", "bias", "left_scale", "right_scale");
template <>
inline constexpr auto kNames<Layout> = WordList("nd", "dn", "nz", "zn", "zz", "nn");
template <>
inline constexpr auto kNames<Type> = WordList("u8", "i8", "u16", "i16", "u32", "i32", "i64", "f16",
                                              "bf16", "f32", "e4m3", "e5m2", "e8m0", "e2m1x2");
template <>
inline constexpr auto kNames<Comparison> = WordList("eq", "ne", "lt", "le", "gt", "ge");
template <>
inline constexpr auto kNames<Rounding> = WordList("none", "rint", "trunc", "floor");
template <>
inline constexpr auto kNames<Saturation> = WordList("wrap", "saturate");
template <>
inline constexpr auto kNames<Split> = WordList("whole", "rows", "columns");

template <typename Enum>
concept Named = kNames<Enum>.size() > 0;

template <Named Enum>
inline constexpr int kCount = kNames<Enum>.size();

template <Named Enum>
absl::string_view Name(Enum value) {
  return kNames<Enum>[static_cast<size_t>(value)];
}

template <Named Enum>
std::optional<Enum> FromName(absl::string_view name) {
  for (int i = 0; i < kCount<Enum>; ++i) {
    if (kNames<Enum>[i] == name) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

constexpr int ByteSize(Type type) {
  constexpr int kBytes[] = {1, 1, 2, 2, 4, 4, 8, 2, 2, 4, 1, 1, 1, 1};
  return kBytes[static_cast<int>(type)];
}

constexpr int ValuesIn(Type type) { return type == Type::kE2M1x2 ? 2 : 1; }

constexpr bool IsFloat(Type type) { return type >= Type::kF16; }
constexpr bool IsUnsigned(Type type) {
  return type == Type::kU8 || type == Type::kU16 || type == Type::kU32;
}

// How a tensor's elements are stored. A bool is a u8.
Type TypeOf(ir::DType dtype);

// The range of an integer type.
int64_t Lowest(Type type);
int64_t Highest(Type type);

}  // namespace tilejit::ascend
