#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "ir/graph/graph.h"
#include "ir/graph/primitives.h"

namespace tilejit::ir {

// No tensor, given or computed, may hold more elements than this.
inline constexpr int64_t kMaxElements = int64_t{1} << 44;

// A dynamic dimension's size class picks its schedules: up to 1, 16, 128, 1024, or more.
inline constexpr int kSizeClasses = 5;
int SizeClass(int64_t size);
int64_t LowestSize(int size_class);
int64_t TypicalSize(int size_class);

// How one named dimension enters a specialization.
struct DimBinding {
  bool dynamic = false;
  int64_t value = 0;  // The size; or, if dynamic, its size class.
  bool operator==(const DimBinding&) const = default;
};

// How one tensor is stored, as far as the code depends on it.
struct Storage {
  // Bit i: the stride of axis i is a run-time symbol. The stride of any other axis is the next
  // axis's stride times its size, or 1 for the last axis.
  uint8_t strided_axes = 0;
  // See Parameter::sliced. For inputs of rank 2 and up; bit 0 of strided_axes is then clear.
  bool sliced = false;
  // For dense inputs that only matmuls read, as their weights.
  Packing packing;
  // If not -1, a strided axis but the last whose stride is 1, as in a transposed matrix. The code
  // relies on that, and ignores the axis's symbol.
  int8_t unit_axis = -1;
  bool operator==(const Storage&) const = default;
};

struct Specialization {
  std::vector<DimBinding> dims;  // One per named dimension.
  std::vector<Storage> inputs;   // One per input, or empty if all are dense.
  std::vector<Storage> outputs;  // Dense if empty.
  bool operator==(const Specialization&) const = default;
};

// Expands the graph into primitives. The result's symbols are the dynamic dimensions in order,
// then the run-time strides: inputs before outputs, outer axes first. A capacity comes before
// the outputs' strides.
//
// With no dynamic binding only a capacity has guards, and an error names the op and the actual
// shapes. With one, the expansion may need the value (kFailedPrecondition), and a guard may fail at
// a call. In both cases, specialize again with every dimension static: that either works or gives
// the error to show.
absl::StatusOr<PrimitiveGraph> Specialize(const Graph& graph, const Specialization& specialization);

// Allocates nothing.
bool GuardsHold(const PrimitiveGraph& graph, absl::Span<const int64_t> symbols);

// Finds the errors that no sizes could mend, before any sizes are known.
absl::Status CheckGraph(const Graph& graph);
// The first of those checks, with no file in its message. A graph that fails it may lose a
// dimension when it is printed.
absl::Status CheckDimsAreInInputs(const Graph& graph);

}  // namespace tilejit::ir
