#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "engine/tensor.h"

// The orders in which checkpoints pack integer codes and zero points, where kernels cannot read
// them in place. Each is converted once to the matrix [N, K] or [N, groups] that `linear` takes.
namespace tilejit::engine {

struct CheckpointLayout;

// Fails with the names that there are.
absl::StatusOr<const CheckpointLayout*> FindCheckpointLayout(absl::string_view name);

absl::StatusOr<TensorType> ConvertedType(const CheckpointLayout& layout, const TensorType& stored);

// `to` is dense and has that type. With an `order`, its column j is the stored column order[j].
absl::Status ConvertFromCheckpoint(const CheckpointLayout& layout, const Tensor& stored,
                                   const Tensor* order, const Tensor& to);

}  // namespace tilejit::engine
