#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "backends/backend.h"
#include "ir/graph/primitives.h"
#include "ir/plan.h"

namespace tilejit::engine {

// What the kernels of one call run on.
struct Invocation {
  const ir::PrimitiveGraph& graph;
  absl::Span<const int64_t> symbols;
  absl::Span<const Buffer> inputs;
  absl::Span<const Buffer> outputs;
  TaskPool& pool;
};

struct RunTotals {
  int64_t launches = 0;
  int64_t cycles = 0;
};

// The loaded code of one specialization, with the plan that runs it.
class Executable {
 public:
  // Fails if the plan does not belong to `graph`, or the back end cannot load the code.
  static absl::StatusOr<Executable> Load(const Backend& backend, const ir::PrimitiveGraph& graph,
                                         const Compiled& compiled);

  // For the temporaries and each worker's scratch, wherever the workspace starts.
  absl::StatusOr<int64_t> WorkspaceBytes(absl::Span<const int64_t> symbols, int workers) const;
  // `workspace` holds WorkspaceBytes. Stops at the first launch that fails or finds a bad id.
  absl::Status Run(const Invocation& call, std::byte* workspace, RunTotals& totals) const;

 private:
  Executable(ir::Plan plan, std::unique_ptr<LoadedCode> code)
      : plan_(std::move(plan)), code_(std::move(code)) {}

  ir::Plan plan_;
  std::unique_ptr<LoadedCode> code_;
};

}  // namespace tilejit::engine
