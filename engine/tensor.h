#pragma once

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

#include "ir/formats/packing.h"
#include "ir/graph/graph.h"
#include "ir/types/dtype.h"

namespace tilejit::ir {
struct Parameter;
}  // namespace tilejit::ir

namespace tilejit::engine {

// One number per axis. Up to the highest legal rank it needs no heap.
using Extents = absl::InlinedVector<int64_t, ir::kMaxRank>;

// Prints "[8, 2048]".
std::string ToString(const Extents& extents);
Extents Evaluate(const ir::Shape& shape, absl::Span<const int64_t> symbols);

struct Device {
  enum Kind : uint8_t { kHost, kAscend };
  Kind kind = kHost;
  int index = 0;
  bool operator==(const Device&) const = default;
};

struct TensorType {
  ir::DType dtype = ir::DType::kF32;
  Extents shape;
  bool operator==(const TensorType&) const = default;
};

// The type that a caller's tensor has for this parameter. Allocates nothing.
TensorType TypeOf(const ir::Parameter& parameter, absl::Span<const int64_t> symbols);

// A view of the caller's memory. The data need not be aligned, and only an output's is written.
struct Tensor {
  ir::DType dtype = ir::DType::kF32;
  Extents shape;
  // The first element. If `sliced`, an array of shape[0] pointers, each to the first element of
  // one index of the first axis: checkpoints store each expert by itself.
  const void* data = nullptr;
  Extents strides;      // In elements. Empty means row-major with no padding.
  bool sliced = false;  // For inputs of rank 2 and up. strides[0] is then ignored.
  Device device;
  ir::Packing packing;  // Only a dense weight can be packed.
};

}  // namespace tilejit::engine
