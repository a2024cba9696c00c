#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "backends/backend.h"
#include "engine/call/operands.h"
#include "engine/observe/meters.h"
#include "engine/ranks/collective.h"
#include "ir/graph/primitives.h"
#include "ir/plan/plan.h"

namespace tilejit::engine {

// The loaded code of one specialization, with the plan that runs it.
class Executable {
 public:
  // Fails if the plan does not belong to `graph`, or the back end cannot load the code.
  static absl::StatusOr<Executable> Load(const Backend& backend, const ir::PrimitiveGraph& graph,
                                         const Compiled& compiled);

  const ir::Plan& plan() const { return plan_; }
  const LoadedCode& code() const { return *code_; }

 private:
  Executable(ir::Plan plan, std::unique_ptr<LoadedCode> code)
      : plan_(std::move(plan)), code_(std::move(code)) {}

  ir::Plan plan_;
  std::unique_ptr<LoadedCode> code_;
};

// An executable at the sizes of one call. It refers to all that it is given.
class Execution {
 public:
  Execution(const Executable& executable, const ir::PrimitiveGraph& graph,
            absl::Span<const int64_t> symbols);

  // For the temporaries and each worker's scratch, wherever the workspace starts.
  absl::StatusOr<int64_t> WorkspaceBytes(int workers) const;
  // Comes before all that follows. `tensors` are the inputs and then the outputs.
  void SetMemory(absl::Span<const Buffer> tensors, std::byte* workspace);

  absl::Span<const ir::Plan::Launch> launches() const { return plan_.launches; }
  absl::StatusOr<int64_t> TaskCount(int launch) const;
  absl::Status Launch(int launch, int64_t tasks, TaskPool& pool, int64_t& cycles) const;
  // In place of Launch, for one that is an exchange.
  absl::Status Exchange(int launch, Collective& collective, TaskPool& pool, int64_t& cycles) const;
  // Replaces Launch and Exchange on a device. Only an exchange uses `peers`.
  absl::Status Enqueue(int launch, int64_t tasks, DeviceStream& stream,
                       Peers* peers = nullptr) const;
  // After a launch and before the next: fails if it has found a bad id.
  absl::Status CheckIds(int launch) const;
  // Adds each expert's rows to its meter. Call it after the last launch.
  void CountRows(const ExpertMeters& meters) const;

  Buffer Temporary(int index) const;
  Buffers BuffersOf(int launch) const;

 private:
  Buffer Resolve(ir::BufferRef buffer) const;

  const ir::Plan& plan_;
  const LoadedCode& code_;
  const ir::PrimitiveGraph& graph_;
  absl::Span<const int64_t> symbols_;
  // Where the slots lie in the workspace. The workers' scratch follows them.
  absl::InlinedVector<int64_t, 64> offsets_;
  int64_t slot_bytes_;
  absl::Span<const Buffer> tensors_;
  std::byte* workspace_ = nullptr;
};

}  // namespace tilejit::engine
