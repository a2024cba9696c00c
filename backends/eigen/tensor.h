#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

#include "backends/backend.h"
#include "ir/graph/primitives.h"
#include "ir/types/dtype.h"

namespace tilejit::eigen {

// Where an element lies, or how far apart two lie: in bytes, and in entries of a pointer table.
struct Offset {
  int64_t bytes = 0;
  int64_t slices = 0;

  Offset operator+(Offset other) const { return {bytes + other.bytes, slices + other.slices}; }
  Offset operator*(int64_t times) const { return {bytes * times, slices * times}; }
  bool operator==(const Offset&) const = default;
};

using Sizes = absl::InlinedVector<int64_t, 6>;

Sizes EvaluateShape(const ir::Shape& shape, absl::Span<const int64_t> symbols);

// Aligned, uninitialized memory. Throws std::bad_alloc.
std::shared_ptr<std::byte> AllocateBytes(int64_t bytes);

// A strided view of the caller's memory or of a temporary, which lives as long as its views do.
// It has at least one axis: a scalar is a vector of one element.
struct Tensor {
  ir::DType dtype;
  Sizes sizes;
  absl::InlinedVector<Offset, 6> steps;
  Offset origin;
  void* data = nullptr;  // If `sliced`, a table of pointers.
  bool sliced = false;
  std::shared_ptr<std::byte> storage;  // Null for the caller's memory.

  static Tensor Allocate(ir::DType dtype, const Sizes& sizes);
  static Tensor Borrow(const ir::Parameter& parameter, const Buffer& buffer,
                       absl::Span<const int64_t> symbols);

  int rank() const { return sizes.size(); }
  int element_bytes() const { return ir::ByteSize(dtype); }
  int64_t count() const;
  // A row runs along the last axis.
  int64_t rows() const;
  int64_t width() const { return sizes.back(); }
  Offset RowStart(int64_t row) const;
  // The step between neighbours in memory.
  Offset unit() const { return {.bytes = element_bytes()}; }
  // Whether this is a temporary in row-major order with no gaps.
  bool IsDenseTemporary() const;

  std::byte* At(Offset offset) const {
    void* const base = sliced ? static_cast<void**>(data)[offset.slices] : data;
    return static_cast<std::byte*>(base) + offset.bytes;
  }
  // The elements of a dense temporary.
  template <typename T>
  T* elements() const {
    return reinterpret_cast<T*>(At(origin));
  }

  Tensor Broadcast(const Sizes& to) const;
  Tensor Transpose(absl::Span<const int> axes) const;
  Tensor Slice(int axis, int64_t start, int64_t size, int64_t step = 1) const;
  // Nothing, if no strides can describe the result.
  std::optional<Tensor> Reshape(const Sizes& to) const;
};

// Merges neighbouring axes wherever all the tensors, which have one shape, allow it.
void MergeAxes(absl::Span<Tensor> tensors);

}  // namespace tilejit::eigen
