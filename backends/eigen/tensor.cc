#include "backends/eigen/tensor.h"

#include <algorithm>
#include <new>
#include <numeric>

#include "ir/plan/plan.h"
#include "ir/types/dim.h"

namespace tilejit::eigen {
namespace {

constexpr std::align_val_t kAlignment{ir::Plan::kAlignment};

int64_t Matmul(absl::Span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, ir::SaturatingMultiply);
}

}  // namespace

Sizes EvaluateShape(const ir::Shape& shape, absl::Span<const int64_t> symbols) {
  Sizes sizes;
  for (const ir::Dim& dim : shape) sizes.push_back(dim.Evaluate(symbols));
  if (sizes.empty()) sizes.push_back(1);
  return sizes;
}

std::shared_ptr<std::byte> AllocateBytes(int64_t bytes) {
  return {static_cast<std::byte*>(::operator new(bytes, kAlignment)),
          [](std::byte* memory) { ::operator delete(memory, kAlignment); }};
}

Tensor Tensor::Allocate(ir::DType dtype, const Sizes& sizes) {
  Tensor tensor{.dtype = dtype, .sizes = sizes};
  tensor.steps.resize(sizes.size());
  int64_t bytes = tensor.element_bytes();
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    tensor.steps[axis].bytes = bytes;
    bytes = ir::SaturatingMultiply(bytes, sizes[axis]);
  }
  tensor.storage = AllocateBytes(bytes);
  tensor.data = tensor.storage.get();
  return tensor;
}

Tensor Tensor::Borrow(const ir::Parameter& parameter, const Buffer& buffer,
                      absl::Span<const int64_t> symbols) {
  Tensor tensor{.dtype = parameter.dtype,
                .sizes = EvaluateShape(parameter.shape, symbols),
                .data = buffer.data,
                .sliced = parameter.sliced};
  for (int64_t stride : EvaluateShape(parameter.strides, symbols)) {
    tensor.steps.push_back(tensor.unit() * stride);
  }
  if (parameter.sliced) tensor.steps[0].slices = 1;
  return tensor;
}

int64_t Tensor::count() const { return Matmul(sizes); }

int64_t Tensor::rows() const { return Matmul(absl::MakeSpan(sizes).first(rank() - 1)); }

Offset Tensor::RowStart(int64_t row) const {
  Offset start = origin;
  for (int axis = rank() - 2; axis > 0; --axis) {
    start = start + steps[axis] * (row % sizes[axis]);
    row /= sizes[axis];
  }
  return start + steps[0] * row;
}

bool Tensor::IsDenseTemporary() const {
  Offset dense = unit();
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (sizes[axis] != 1 && steps[axis] != dense) return false;
    dense = dense * sizes[axis];
  }
  return storage != nullptr;
}

Tensor Tensor::Broadcast(const Sizes& to) const {
  Tensor view = *this;
  const int added = to.size() - rank();
  view.sizes = to;
  view.steps.assign(to.size(), Offset{});
  for (int axis = 0; axis < rank(); ++axis) {
    if (sizes[axis] != 1) view.steps[added + axis] = steps[axis];
  }
  return view;
}

Tensor Tensor::Transpose(absl::Span<const int> axes) const {
  Tensor view = *this;
  for (int axis = 0; axis < axes.size(); ++axis) {
    view.sizes[axis] = sizes[axes[axis]];
    view.steps[axis] = steps[axes[axis]];
  }
  return view;
}

Tensor Tensor::Slice(int axis, int64_t start, int64_t size, int64_t step) const {
  Tensor view = *this;
  view.origin = origin + steps[axis] * start;
  view.sizes[axis] = size;
  if (size > 1) view.steps[axis] = steps[axis] * step;
  return view;
}

// Merges the axes as far as they go, then cuts each run that is left into whole new axes.
std::optional<Tensor> Tensor::Reshape(const Sizes& to) const {
  Tensor view = *this;
  view.sizes = to;
  view.steps.assign(to.size(), unit());
  if (count() == 0) return view;

  Tensor runs = *this;
  MergeAxes({&runs, 1});
  int run = runs.rank() - 1;
  int64_t used = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (to[axis] == 1) continue;
    if (runs.sizes[run] % (used * to[axis]) != 0) return std::nullopt;
    view.steps[axis] = runs.steps[run] * used;
    used *= to[axis];
    if (used == runs.sizes[run]) {
      --run;
      used = 1;
    }
  }
  return view;
}

void MergeAxes(absl::Span<Tensor> tensors) {
  for (int outer = tensors[0].rank() - 2; outer >= 0; --outer) {
    const int64_t outer_size = tensors[0].sizes[outer];
    const int64_t inner_size = tensors[0].sizes[outer + 1];
    const auto follows_on = [&](const Tensor& tensor) {
      return tensor.steps[outer] == tensor.steps[outer + 1] * inner_size;
    };
    if (outer_size != 1 && inner_size != 1 && !std::ranges::all_of(tensors, follows_on)) continue;
    for (Tensor& tensor : tensors) {
      tensor.steps.erase(tensor.steps.begin() + outer + (inner_size == 1));
      tensor.sizes.erase(tensor.sizes.begin() + outer);
      tensor.sizes[outer] = outer_size * inner_size;
    }
  }
}

}  // namespace tilejit::eigen
