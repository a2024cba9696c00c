#include "frontends/files/conversions.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "engine/call/checkpoint_layouts.h"
#include "frontends/files/stored_tensor.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

absl::StatusOr<const engine::CheckpointLayout*> LayoutNamed(absl::string_view conversion) {
  return engine::FindCheckpointLayout(absl::StripSuffix(conversion, kSortedSuffix));
}

void TransposeMatrices(const engine::Tensor& stored, char* to) {
  const int bytes = ir::ByteSize(stored.dtype);
  const int64_t rows = stored.shape.end()[-2], columns = stored.shape.back();
  const int64_t count = ElementCount(stored.shape);
  for (int64_t first = 0; first < count; first += rows * columns) {
    const char* matrix = static_cast<const char*>(stored.data) + first * bytes;
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row, to += bytes) {
        std::memcpy(to, matrix + (row * columns + column) * bytes, bytes);
      }
    }
  }
}

void SortColumnsByGroup(const engine::Tensor& g_idx, char* to) {
  std::vector<int32_t> groups(g_idx.shape[0]), order(groups.size());
  std::memcpy(groups.data(), g_idx.data, groups.size() * sizeof(int32_t));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t column) { return groups[column]; });
  std::memcpy(to, order.data(), order.size() * sizeof(int32_t));
}

}  // namespace

std::optional<ConvertedName> SplitConversion(absl::string_view name) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(name, absl::MaxSplits(':', 1));
  const auto [conversion, stored] = parts;
  if (stored.empty() || (conversion != kTransposed && conversion != kColumnOrder &&
                         conversion != kFloatBits && !LayoutNamed(conversion).ok())) {
    return std::nullopt;
  }
  return ConvertedName{conversion, stored};
}

absl::StatusOr<engine::TensorType> TypeAfter(absl::string_view conversion,
                                             const engine::TensorType& stored) {
  engine::TensorType type = stored;
  const auto needs = [&](absl::string_view wanted) {
    return BadInput("the conversion '", conversion, "' takes ", wanted, ", not ",
                    Describe(stored.dtype, stored.shape));
  };
  if (conversion == kTransposed) {
    if (type.shape.size() < 2 || ir::BlockValues(type.dtype) > 1) {
      return needs("matrices of whole values");
    }
    std::swap(type.shape.end()[-2], type.shape.back());
  } else if (conversion == kColumnOrder) {
    if (type.shape.size() != 1 || type.dtype != ir::DType::kI32) return needs("a vector of i32");
  } else if (conversion == kFloatBits) {
    if (type.dtype != ir::DType::kI64) return needs("i64");
    type.dtype = ir::DType::kF32;
  } else {
    TJ_ASSIGN_OR_RETURN(const engine::CheckpointLayout* layout, LayoutNamed(conversion));
    return ConvertedType(*layout, stored);
  }
  return type;
}

absl::StatusOr<Converted> Convert(absl::string_view conversion, const engine::Tensor& stored,
                                  const engine::Tensor* order) {
  TJ_ASSIGN_OR_RETURN(const engine::TensorType type,
                      TypeAfter(conversion, {stored.dtype, stored.shape}));
  std::vector<char> bytes(ByteCount(type.dtype, type.shape));
  if (bytes.empty()) return Converted{type};
  if (conversion == kTransposed) {
    TransposeMatrices(stored, bytes.data());
  } else if (conversion == kColumnOrder) {
    SortColumnsByGroup(stored, bytes.data());
  } else if (conversion == kFloatBits) {
    for (size_t at = 0; at < bytes.size(); at += sizeof(float)) {
      std::memcpy(&bytes[at], static_cast<const char*>(stored.data) + 2 * at, sizeof(float));
    }
  } else {
    TJ_RETURN_IF_ERROR(ConvertFromCheckpoint(**LayoutNamed(conversion), stored, order,
                                             {type.dtype, type.shape, bytes.data()}));
  }
  return Converted{type, std::move(bytes)};
}

}  // namespace tilejit::files
