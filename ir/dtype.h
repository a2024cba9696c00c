#pragma once

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace tilejit::ir {

// A bool is one byte: zero is false, and we write true as 1.
enum class DType : uint8_t { kBool, kU8, kI8, kI16, kI32, kI64, kF16, kBF16, kF32 };

inline constexpr DType kAllDTypes[] = {DType::kBool, DType::kU8,   DType::kI8,
                                       DType::kI16,  DType::kI32,  DType::kI64,
                                       DType::kF16,  DType::kBF16, DType::kF32};

absl::string_view Name(DType dtype);
std::optional<DType> ParseDType(absl::string_view name);
int ByteSize(DType dtype);

inline bool IsFloat(DType dtype) { return dtype >= DType::kF16; }
inline bool IsSignedInteger(DType dtype) { return dtype >= DType::kI8 && dtype <= DType::kI64; }

// The range of a type that is not a float.
int64_t Lowest(DType dtype);
int64_t Highest(DType dtype);

// The type of an op on two tensors, as in PyTorch.
DType Promote(DType a, DType b);

}  // namespace tilejit::ir
