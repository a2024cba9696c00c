#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "engine/tensor.h"

// A weight may come `from "CONVERSION:name"`: it is then a copy of the stored tensor, made once, in
// the order that `linear` takes. A conversion is one of the engine's checkpoint layouts, or one of
// those below.
namespace tilejit::files {

inline constexpr char kTransposed[] = "transposed";  // Swaps the last two axes.
inline constexpr char kColumnGroups[] = "g_idx";     // The tensor that gives each column its group.
inline constexpr char kColumnOrder[] = "order";      // The positions that sort it.
// After a layout's name, it puts the columns in that order, by the g_idx of the same module.
inline constexpr char kSortedSuffix[] = "_sorted";
// msmodelslim widens the bits of an f32 to an i64.
inline constexpr char kFloatBits[] = "float_bits";

struct ConvertedName {
  absl::string_view conversion;
  absl::string_view stored;
};

// Gives nullopt unless the name starts with a conversion and a colon.
std::optional<ConvertedName> SplitConversion(absl::string_view name);

absl::StatusOr<engine::TensorType> TypeAfter(absl::string_view conversion,
                                             const engine::TensorType& stored);

struct Converted {
  engine::TensorType type;
  std::vector<char> bytes;
};

// `order` is for a sorted layout.
absl::StatusOr<Converted> Convert(absl::string_view conversion, const engine::Tensor& stored,
                                  const engine::Tensor* order = nullptr);

}  // namespace tilejit::files
