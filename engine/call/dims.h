#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "engine/tensor.h"
#include "ir/graph/graph.h"

namespace tilejit::engine {

// The values of a graph's named dimensions, found one tensor at a time and in any order. The graph
// must outlive it. Unless a graph has very many dimensions, only an error allocates.
class Dims {
 public:
  explicit Dims(const ir::Graph& graph);

  absl::Status Set(absl::string_view name, int64_t value);
  // Checks the type and shape of the graph's input number `input`, and learns from its sizes. A
  // size such as `a + b` is checked only if its names are known by now.
  absl::Status Bind(int input, ir::DType dtype, const Extents& shape);
  // Binds every input, in order, and so every dimension.
  absl::Status BindAll(absl::Span<const Tensor> inputs);

  std::optional<int64_t> value(int dim) const;
  // The size of every dimension, once all are known.
  absl::Span<const int64_t> values() const { return values_; }
  // The shape that an input must have. An error names a dimension that has no value yet.
  absl::StatusOr<Extents> InputShape(int input) const;

 private:
  // What `origins_` holds where it does not name the input that gave the value.
  static constexpr int kUnknown = -1;
  static constexpr int kSetByName = -2;

  absl::Status Learn(int input, ir::DType dtype, const Extents& shape);
  // The first dimension in `size` that has no value.
  std::optional<int> FindUnknown(const ir::Dim& size) const;
  bool Fits(int input, const Extents& shape) const;
  bool FitsTransposed(int input, Extents shape) const;
  absl::Status ShapeError(int input, const Extents& shape) const;

  const ir::Graph* graph_;
  absl::InlinedVector<int64_t, 16> values_;
  absl::InlinedVector<int, 16> origins_;
};

// For messages: " at tokens=8 hidden=2048", or nothing if the graph names no dimension.
std::string AtSizes(const ir::Graph& graph, absl::Span<const int64_t> sizes);

}  // namespace tilejit::engine
