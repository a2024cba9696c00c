#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"

#include "backends/backend.h"
#include "frontends/cli/explain/explain.h"
#include "ir/graph/primitives.h"
#include "ir/plan/plan.h"
#include "ir/tile/tile_ir.h"

namespace tilejit::explain {

// A subject, specialized as the engine would, and the memory that its launches work on.
class Call {
 public:
  // `backend` chooses the packings, and is null if there is none.
  static absl::StatusOr<Call> Specialize(const Subject& subject, const Backend* backend);

  const Subject& subject() const { return *subject_; }
  const ir::PrimitiveGraph& graph() const { return graph_; }
  absl::Span<const int64_t> symbols() const { return symbols_; }

  // Gives memory to the buffers that `wanted` accepts. The others get a size and an address that
  // must not be followed. The plan must outlive the call.
  absl::Status Allocate(const ir::Plan& plan, absl::FunctionRef<bool(ir::BufferRef)> wanted);
  const Buffer& output(int index) const { return buffers_[ir::BufferRef::kOutput][index]; }
  std::vector<Buffer> BuffersOf(const ir::Plan::Launch& launch) const;
  // After a launch: fails if it has found a bad id.
  absl::Status CheckIds(const ir::Plan::Launch& launch) const;
  // Call it after the last launch.
  Routing FindRouting() const;

  // Zeros, aligned as a workspace is.
  absl::StatusOr<void*> NewMemory(int64_t bytes);

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  explicit Call(const Subject& subject) : subject_(&subject) {}

  int64_t BytesOf(const ir::Parameter& tensor) const;
  absl::StatusOr<void*> DataOfInput(int input);

  const Subject* subject_;
  ir::PrimitiveGraph graph_;
  std::vector<ir::Packing> packings_;
  std::vector<int64_t> symbols_;
  const ir::Plan* plan_ = nullptr;
  std::array<std::vector<Buffer>, 3> buffers_;  // By kind.
  std::vector<std::unique_ptr<void, Free>> memory_;
};

// The kernels as lowering made them, which a back end may then have joined.
struct Parts {
  ir::tile::Module module;
  std::vector<ir::Plan::Launch> launches;  // One for each of the module's kernels.
  std::vector<std::vector<int>> rows;      // For each KernelReport, the kernels that it runs.
};

// Each gives the report its kernels, with their code and times, and its roofs and routing.
absl::StatusOr<Parts> Model(ascend::Chip chip, Call& call, Report& report);
// With no back end, it times the fallback.
absl::StatusOr<Parts> Measure(const Backend* backend, Call& call, Report& report);

// ExplainGraph, without the roofs of a CPU.
absl::StatusOr<Report> TimeGraph(const Subject& subject);
// The best that this machine's kernels reach, streaming a weight and multiplying the work's types.
absl::StatusOr<Roofs> MeasureRoofs(const engine::Options& options, const Work& work);

}  // namespace tilejit::explain
