#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"

namespace tilejit::ir {

enum class DType : uint8_t {
  kBool,  // One byte: zero is false, and we write true as 1.
  kU8,
  kI8,
  kI16,
  kI32,
  kI64,
  kF16,
  kBF16,
  kF32,
  // From here on, a type is a row of the table in ir/formats/weight_formats.cc, and needs an
  // enumerator only if other code names it. No primitive has a quantized type: there such a tensor
  // is its bytes, as u8.
  kQ8_0,
  kQ4_0,
  kQ4_K,
  kMxfp4,
  kI4,
  kE2M1,
  kE4M3,
  kE8M0,  // For scales.
};

inline constexpr DType kFirstQuantized = DType::kQ8_0;

inline constexpr DType kPlainDTypes[] = {DType::kBool, DType::kU8,   DType::kI8,
                                         DType::kI16,  DType::kI32,  DType::kI64,
                                         DType::kF16,  DType::kBF16, DType::kF32};
std::vector<DType> QuantizedDTypes();

absl::string_view Name(DType dtype);
std::optional<DType> ParseDType(absl::string_view name);
// A type is stored in blocks of BlockValues values and ByteSize bytes, along the last axis. Unless
// it is quantized, a block is one value.
int BlockValues(DType dtype);
int ByteSize(DType dtype);

inline bool IsQuantized(DType dtype) { return dtype >= kFirstQuantized; }
inline bool IsFloat(DType dtype) { return dtype >= DType::kF16 && dtype <= DType::kF32; }
inline bool IsSignedInteger(DType dtype) { return dtype >= DType::kI8 && dtype <= DType::kI64; }

// The range of a type that is not a float.
int64_t Lowest(DType dtype);
int64_t Highest(DType dtype);

// The type of an op on two tensors, as in PyTorch.
DType Promote(DType a, DType b);

}  // namespace tilejit::ir
