#include "engine/call/layout.h"

#include <algorithm>
#include <cstring>

#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

// More than any address space holds, and small enough to add without overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 57;

// The bytes from the first element to the end of the last, along the axes that `counts` picks.
template <typename Predicate>
int64_t Reach(const TensorLayout& layout, Predicate counts) {
  int64_t elements = 1;
  for (int axis = 0; axis < layout.rank; ++axis) {
    if (layout.sizes[axis] == 1 || !counts(axis)) continue;
    elements = ir::SaturatingAdd(
        elements, ir::SaturatingMultiply(layout.sizes[axis] - 1, layout.strides[axis]));
  }
  return ir::SaturatingMultiply(elements, layout.element_bytes);
}

// Modulo `period` bytes, the tensor lies within this many bytes of its first element.
int64_t WidthModulo(const TensorLayout& layout, int64_t period) {
  return Reach(layout,
               [&](int axis) { return layout.strides[axis] * layout.element_bytes % period != 0; });
}

// Whether the two are separate columns of one buffer whose pitch is one of the strides of `first`.
// `second` starts `distance` bytes after it.
bool Interleaved(const TensorLayout& first, const TensorLayout& second, int64_t distance) {
  for (int axis = 0; axis < first.rank; ++axis) {
    if (first.sizes[axis] == 1 || first.strides[axis] == 0) continue;
    const int64_t pitch = first.strides[axis] * first.element_bytes;
    const int64_t column = distance % pitch;
    if (WidthModulo(first, pitch) <= column && column + WidthModulo(second, pitch) <= pitch) {
      return true;
    }
  }
  return false;
}

void CopyFromAxis(const TensorLayout& layout, int axis, const std::byte* from, std::byte* to) {
  const int64_t size = layout.element_bytes;
  if (layout.storage.strided_axes >> axis == 0) {
    const int64_t count = axis == layout.rank ? 1 : layout.sizes[axis] * layout.strides[axis];
    std::memcpy(to, from, count * size);
    return;
  }
  for (int64_t i = 0; i < layout.sizes[axis]; ++i) {
    const int64_t offset = i * layout.strides[axis] * size;
    CopyFromAxis(layout, axis + 1, from + offset, to + offset);
  }
}

absl::Status CheckForm(absl::string_view name, const Tensor& tensor) {
  TJ_RETURN_IF_ERROR(CheckSizes(name, tensor.shape));
  if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size()) {
    return BadInput("'", name, "' has shape ", ToString(tensor.shape), " but strides ",
                    ToString(tensor.strides), "; give one stride for each axis, or none");
  }
  if (tensor.sliced && tensor.shape.size() < 2) {
    return BadInput("'", name, "' is given as a table of slices, but has shape ",
                    ToString(tensor.shape), "; only a tensor of rank 2 or more can be sliced");
  }
  return absl::OkStatus();
}

absl::Status CheckPacked(absl::string_view name, const Tensor& tensor, const TensorLayout& layout) {
  const int rows = tensor.packing.rows;
  const int rank = layout.rank;
  if (rank >= 2 + tensor.sliced && rows > 0 && tensor.shape[rank - 2] % rows == 0 &&
      tensor.packing.Divides(tensor.dtype, tensor.shape.back()) &&
      layout.storage.strided_axes == 0) {
    return absl::OkStatus();
  }
  return BadInput("'", name, "' has shape ", ToString(tensor.shape), ", and is packed as ",
                  tensor.packing.ToString(), "; only dense matrices of whole blocks can be",
                  IsQuantized(tensor.dtype) ? ", and a quantized type only at a depth of 4" : "");
}

// The same memory as u8, which is how generated code addresses a quantized type.
absl::StatusOr<Tensor> AsBytes(absl::string_view name, Tensor tensor) {
  const int values = BlockValues(tensor.dtype);
  const int bytes = ByteSize(tensor.dtype);
  const int last = std::ssize(tensor.shape) - 1;
  bool whole = last >= 0 && tensor.shape[last] % values == 0;
  for (int axis = 0; whole && axis < std::ssize(tensor.strides); ++axis) {
    int64_t& stride = tensor.strides[axis];
    if (tensor.shape[axis] <= 1 || (tensor.sliced && axis == 0)) continue;
    whole = axis == last ? stride == 1 : stride % values == 0;
    if (axis != last && stride > 0) stride = ir::SaturatingMultiply(stride / values, bytes);
  }
  if (!whole) {
    return BadInput("'", name, "' is ", Name(tensor.dtype), ToString(tensor.shape),
                    ", so each row must be whole, adjacent blocks of ", values,
                    " values; sizes and strides count values, not bytes");
  }
  tensor.shape[last] = tensor.shape[last] / values * bytes;
  tensor.dtype = ir::DType::kU8;
  return tensor;
}

}  // namespace

absl::Status CheckSizes(absl::string_view name, const Extents& shape) {
  if (shape.size() > ir::kMaxRank) {
    return BadInput("'", name, "' has shape ", ToString(shape), ", but the highest rank is ",
                    ir::kMaxRank, "; merge some of its axes");
  }
  int64_t elements = 1;
  for (int64_t size : shape) {
    if (size < 0) {
      return BadInput("'", name, "' has shape ", ToString(shape), "; no size may be negative");
    }
    // An empty axis excuses no other, as the others still make the strides.
    elements = ir::SaturatingMultiply(elements, std::max<int64_t>(size, 1));
  }
  if (elements > ir::kMaxElements) {
    return BadInput("'", name, "' has shape ", ToString(shape), ", which is past the limit of ",
                    ir::kMaxElements, " elements; split the call");
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorLayout> LayoutOf(absl::string_view name, const Tensor& tensor) {
  TJ_RETURN_IF_ERROR(CheckForm(name, tensor));
  if (tensor.packing != ir::Packing()) {
    Tensor plain = tensor;
    plain.packing = {};
    TJ_ASSIGN_OR_RETURN(TensorLayout layout, LayoutOf(name, plain));
    TJ_RETURN_IF_ERROR(CheckPacked(name, tensor, layout));
    layout.storage.packing = tensor.packing;
    return layout;
  }
  if (IsQuantized(tensor.dtype)) {
    TJ_ASSIGN_OR_RETURN(const Tensor bytes, AsBytes(name, tensor));
    return LayoutOf(name, bytes);
  }
  TensorLayout layout{.storage = {.sliced = tensor.sliced},
                      .rank = static_cast<int>(tensor.shape.size()),
                      .element_bytes = ByteSize(tensor.dtype)};
  std::ranges::copy(tensor.shape, layout.sizes.begin());
  if (std::ranges::count(tensor.shape, 0) > 0) return layout;
  if (tensor.sliced) layout.sizes[0] = 1;

  int64_t dense = 1;
  for (int axis = layout.rank - 1; axis >= 0; --axis) {
    const bool given = !tensor.strides.empty() && layout.sizes[axis] > 1;
    const int64_t stride = given ? tensor.strides[axis] : dense;
    if (stride < 0) {
      return BadInput("'", name, "' has strides ", ToString(tensor.strides),
                      ", but no stride may be negative; pass a copy in forward order");
    }
    if (stride != dense) layout.storage.strided_axes |= 1 << axis;
    if (stride != dense && stride == 1) layout.storage.unit_axis = axis;
    layout.strides[axis] = stride;
    dense = ir::SaturatingMultiply(stride, layout.sizes[axis]);
  }
  layout.bytes = Reach(layout, [](int) { return true; });
  if (layout.bytes > kMaxBytes) {
    return BadInput("'", name, "' has shape ", ToString(tensor.shape), " and strides ",
                    ToString(tensor.strides),
                    ", which reach past any memory; strides count elements, not bytes");
  }
  return layout;
}

TensorLayout PlainBytes(int64_t bytes) {
  return {.rank = 1, .element_bytes = 1, .sizes = {bytes}, .strides = {1}, .bytes = bytes};
}

bool LieAlike(const TensorLayout& a, const TensorLayout& b) {
  return a.storage == b.storage && a.bytes == b.bytes && a.element_bytes == b.element_bytes &&
         (a.storage.strided_axes == 0 || (a.sizes == b.sizes && a.strides == b.strides));
}

void CopyElements(const TensorLayout& layout, const void* from, void* to) {
  if (layout.bytes == 0) return;
  CopyFromAxis(layout, 0, static_cast<const std::byte*>(from), static_cast<std::byte*>(to));
}

bool MayOverlapItself(const TensorLayout& layout) {
  if (layout.storage.strided_axes == 0) return false;
  // Each axis must step over all that the finer axes reach.
  for (int axis = 0; axis < layout.rank; ++axis) {
    if (layout.sizes[axis] == 1) continue;
    const int64_t stride = layout.strides[axis];
    const auto is_finer = [&](int other) {
      return other != axis && layout.strides[other] <= stride;
    };
    if (stride * layout.element_bytes < Reach(layout, is_finer)) return true;
  }
  return false;
}

bool MayOverlap(const void* a_data, const TensorLayout& a, const void* b_data,
                const TensorLayout& b) {
  if (a.bytes == 0 || b.bytes == 0) return false;
  const auto a_start = reinterpret_cast<uintptr_t>(a_data);
  const auto b_start = reinterpret_cast<uintptr_t>(b_data);
  if (a_start > b_start) return MayOverlap(b_data, b, a_data, a);
  const uint64_t distance = b_start - a_start;
  return distance < a.bytes && !Interleaved(a, b, distance);
}

}  // namespace tilejit::engine
