#pragma once

#include "absl/status/statusor.h"

#include "tests/conformance/harness/subject.h"

// Calls on packed weights. They are packed by the documented order, not by the library's call.
namespace tilejit::conformance {

struct Storage {
  Layout packed = Layout::kDense;  // Or kSliced, by expert.
  Layout others = Layout::kDense;
  ir::Packing packing;  // If set, in place of the one that the target asks for.
  TaskPool* pool = nullptr;
};

// Packs the inputs with "packed" in their names, but not their scales or zero points. If the target
// asks for no packing, they take one that no target asks for.
absl::StatusOr<Arrays> RunPacked(Subject& subject, const Arrays& inputs, Storage storage);

// Compares RunPacked with the reference. An exact output adds nothing to the sharpness, where it
// would hide the wide bounds of the others.
absl::Status CheckWithPacking(Subject& subject, const Sizes& sizes, const Arrays& inputs,
                              Storage storage, Sharpness& sharpness);

}  // namespace tilejit::conformance
