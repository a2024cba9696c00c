#pragma once

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "engine/tensor.h"
#include "ir/graph/specialize.h"

namespace tilejit::engine {

// Where the elements of a tensor, or of one slice of a sliced tensor, lie after the first.
struct TensorLayout {
  ir::Storage storage;
  int rank = 0;
  int element_bytes = 0;
  std::array<int64_t, ir::kMaxRank> sizes{};
  // In elements. A stride that is never used, as on an axis of size 1, is made the dense one, so
  // that it asks for no specialization of its own.
  std::array<int64_t, ir::kMaxRank> strides{};
  int64_t bytes = 0;  // To the end of the last element; 0 if there is none.
};

// Fails if a size is negative, or the tensor has more axes or elements than any may have.
absl::Status CheckSizes(absl::string_view name, const Extents& shape);

absl::StatusOr<TensorLayout> LayoutOf(absl::string_view name, const Tensor& tensor);
TensorLayout PlainBytes(int64_t bytes);

// Whether the two have their elements, in row-major order, at the same offsets.
bool LieAlike(const TensorLayout& a, const TensorLayout& b);
// Between two tensors of this layout. The bytes between the elements are not touched.
void CopyElements(const TensorLayout& layout, const void* from, void* to);

// These two err on the safe side: false is a proof, true is not.
bool MayOverlapItself(const TensorLayout& layout);
bool MayOverlap(const void* a_data, const TensorLayout& a, const void* b_data,
                const TensorLayout& b);

}  // namespace tilejit::engine
