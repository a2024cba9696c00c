#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/types/span.h"

#include "ir/graph/primitives.h"
#include "ir/graph/view.h"

namespace tilejit::explain {

// What some nodes need, whatever the schedule. Padding, reading twice and the vector unit's work
// are not in it, and an expert with no rows needs no weights.
struct Work {
  double total_operations() const;

  // The matmuls' multiplications and additions, by the type that the machine could do them in.
  std::map<ir::DType, double> operations;
  double bytes = 0;
};

// The most that a machine can do in a second.
struct Roofs {
  double MemorySeconds(const Work& work) const;
  double MatmulSeconds(const Work& work) const;
  // The roofline: the greater of those two.
  double LeastSeconds(const Work& work) const;

  std::map<ir::DType, double> operations;
  double bytes = 0;
};

// For each GroupBy node, the rows that went to each expert.
using Routing = std::map<ir::NodeId, std::vector<int64_t>>;

class WorkCounter {
 public:
  // The arguments must outlive this.
  WorkCounter(const ir::PrimitiveGraph& graph, absl::Span<const int64_t> symbols,
              const Routing& routing);

  // Each input's bytes that matter are read once, and each output is written once.
  Work OfGraph() const;
  // Each kernel reads what its nodes take from others, and writes what others take from them.
  std::vector<Work> OfKernels(absl::Span<const std::vector<ir::NodeId>> kernels) const;

 private:
  // By the node that is stored.
  using Bytes = std::map<ir::NodeId, double>;

  double Elements(ir::NodeId id) const;
  double BytesOf(ir::NodeId id) const;
  // Null unless the node is part of the result of a sort.
  const std::vector<int64_t>* RowsBehind(ir::NodeId id) const;
  double ShareNeeded(const ir::Node& user, int operand) const;
  Bytes Reads(absl::Span<const ir::NodeId> nodes) const;
  Work Count(absl::Span<const ir::NodeId> nodes) const;

  const ir::PrimitiveGraph& graph_;
  absl::Span<const int64_t> symbols_;
  const Routing& routing_;
  std::vector<ir::View> views_;
};

}  // namespace tilejit::explain
