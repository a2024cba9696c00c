#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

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

struct LaunchGroup;

// The loaded code of one specialization, with the plan that runs it.
class Executable {
 public:
  // Fails if the plan does not belong to `graph`, or the back end cannot load the code.
  static absl::StatusOr<Executable> Load(const Backend& backend, const ir::PrimitiveGraph& graph,
                                         const Compiled& compiled);

  // An input that must be saved if a call gives its memory to one of these outputs.
  struct Hazard {
    int input;
    ir::Dim bytes;
    std::vector<int> outputs;
  };

  const ir::Plan& plan() const { return plan_; }
  absl::Span<const Hazard> hazards() const { return hazards_; }
  const LoadedCode& code() const { return *code_; }

 private:
  Executable(ir::Plan plan, std::vector<Hazard> hazards, std::unique_ptr<LoadedCode> code)
      : plan_(std::move(plan)), hazards_(std::move(hazards)), code_(std::move(code)) {}

  ir::Plan plan_;
  std::vector<Hazard> hazards_;
  std::unique_ptr<LoadedCode> code_;
};

// An executable at the sizes of one call. It refers to all that it is given.
class Execution {
 public:
  Execution(const Executable& executable, const ir::PrimitiveGraph& graph,
            absl::Span<const int64_t> symbols);

  // For the saved inputs, the temporaries and each worker's scratch, wherever the workspace starts.
  // `tensors` are the inputs and then the outputs. With none, it is enough for any aliases.
  absl::StatusOr<int64_t> WorkspaceBytes(int workers, absl::Span<const Buffer> tensors = {}) const;
  // Comes before all that follows.
  void SetMemory(absl::Span<const Buffer> tensors, std::byte* workspace);

  // One of these comes before the first launch. It copies to the workspace each input that the
  // launches might read after they have overwritten it.
  bool saves_inputs() const { return saved_bytes_ > 0; }
  void SaveInputs(absl::Span<const TensorLayout> layouts) const;
  absl::Status SaveInputs(DeviceStream& stream) const;

  absl::Span<const ir::Plan::Launch> launches() const { return plan_.launches; }
  absl::StatusOr<int64_t> TaskCount(int launch, int halvings = 0) const;
  absl::Status Launch(const LaunchGroup& group, TaskPool& pool, int64_t& cycles) const;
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
  bool HasAlias(absl::Span<const Buffer> tensors, ir::Alias alias) const;
  // Calls visit(input, offset) for each input that is saved, and returns the bytes of them all.
  template <typename Visit>
  int64_t ForEachSaved(absl::Span<const Buffer> tensors, Visit visit) const;
  Buffer Resolve(ir::BufferRef buffer) const;

  const ir::Plan& plan_;
  absl::Span<const Executable::Hazard> hazards_;
  const LoadedCode& code_;
  const ir::PrimitiveGraph& graph_;
  absl::Span<const int64_t> symbols_;
  // Where the slots lie in the workspace. The workers' scratch follows them.
  absl::InlinedVector<int64_t, 64> offsets_;
  int64_t slot_bytes_;
  // The sizes of the first temporaries and grids. Weights push the plan out of the caches, and all
  // other workers would wait while its polynomials were fetched again between launches.
  static constexpr size_t kKeptSizes = 64;
  absl::InlinedVector<int64_t, kKeptSizes> temporary_bytes_;
  absl::InlinedVector<int64_t, kKeptSizes> task_counts_;
  absl::Span<const Buffer> tensors_;
  std::byte* workspace_ = nullptr;
  int64_t saved_bytes_ = 0;  // The saved inputs end where `workspace_` begins.
};

}  // namespace tilejit::engine
