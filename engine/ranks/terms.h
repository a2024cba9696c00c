#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "backends/peers.h"
#include "engine/call/operands.h"
#include "ir/graph/graph.h"
#include "ir/graph/primitives.h"
#include "ir/graph/ranks.h"

namespace tilejit::engine {

// What the ranks of a call may differ in. Each works with the largest, so all choose the same code.
struct Demand {
  int64_t capacity = 0;
  std::array<uint8_t, ir::kMaxNamedDims> size_classes{};  // Of the dimensions declared dynamic.
};

// The least capacity that this rank's own tokens need. `symbols` need not have the capacity yet.
int64_t OwnCapacity(const ir::Capacity& capacity, absl::Span<const int64_t> symbols);

// What they must agree on, as digests that are the same on any machine.
struct Terms {
  enum Part : uint8_t { kGraph, kSchedule, kSizes, kMaps, kParts };

  std::array<uint64_t, kParts> digests{};
  Demand demand;
};

uint64_t Digest(absl::string_view text, uint64_t seed = 0);
uint64_t Digest(absl::Span<const int64_t> numbers, uint64_t seed = 0);

// Fails unless `map` [ranks, local] gives each of the experts one place, and holds -1 elsewhere.
// Returns its entries in row-major order.
absl::StatusOr<std::vector<int64_t>> ReadExpertMap(absl::string_view name, const Tensor& map,
                                                   int ranks, int64_t experts);

// Draws up the terms for the calls of one graph, which must outlive it.
class Contract {
 public:
  explicit Contract(const ir::Graph& graph);

  struct Call {
    absl::Span<const Tensor> inputs;
    const Dims& dims;
    const ir::PrimitiveGraph& primitives;
    absl::Span<const int64_t> symbols;
    // Brings the maps in `inputs` up to date, if they are copies of what a device may yet change.
    absl::FunctionRef<absl::Status()> refresh_maps;
  };

  const std::vector<ir::ExpertMap>& maps() const { return maps_; }

  // With no `call`, those that need no tensors. Fails if an expert map is wrong.
  absl::StatusOr<Terms> TermsOf(const Peers& peers, const Call* call) const;
  // This rank's side of a disagreement, or "" if words would not help.
  std::string Describe(const Peers& peers, Terms::Part part, const Call* call) const;

 private:
  std::string DescribeSizes(const Call& call) const;

  const ir::Graph& graph_;
  const std::vector<ir::ExpertMap> maps_;
  const uint64_t graph_digest_;
};

}  // namespace tilejit::engine
