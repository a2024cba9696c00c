#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

#include "engine/call/operands.h"
#include "engine/compile/variants.h"
#include "engine/device/device_map.h"
#include "engine/exec/executable.h"
#include "engine/exec/workspace.h"
#include "engine/observe/counters.h"
#include "engine/ranks/collective.h"

namespace tilejit::engine {

// A call that has been checked, and has all that it needs to run. A model passes the same shapes to
// layer after layer, so one that is used again keeps all that the shapes alone have decided.
class BoundCall {
 public:
  // Not `= default`, with which value-initializing would zero all the room in the lists.
  BoundCall() {}
  BoundCall(const BoundCall&) = delete;
  BoundCall& operator=(const BoundCall&) = delete;

  // Forgets the last call.
  Operands& Restart(const ir::Graph& graph);
  // Once these tensors have been bound, and have an execution.
  void Remember(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs);
  // Binds these tensors as the remembered ones were, if they differ only in their data and the code
  // is still in memory. Their memory is not checked.
  bool Repeat(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs);
  // Passes a failure on to any ranks that would wait for this one.
  void TellPeers(const absl::Status& status) const {
    if (collective) collective->Withdraw(status);
  }
  // Between calls: the code may then be unloaded, and the workspace lent to another.
  void Release() {
    collective.reset();
    choice.demand = nullptr;
    loan.reset();
    choice.pin.reset();
  }

  std::optional<Operands> operands;
  Choice choice;
  Workspaces::Loan loan;
  std::optional<Execution> execution;      // Absent if Eigen is to run the call.
  std::unique_ptr<Collective> collective;  // If the graph spans ranks.
  NoCode why_not = NoCode::kRefused;
  absl::Status no_device;  // The refusal, if that is for want of a device.
  // What the host lends to a call on a device.
  void* stream = nullptr;
  std::byte* device_workspace = nullptr;
  std::vector<DeviceMap> device_maps;
  int64_t run_ns = 0;
  int untimed_repeats = 0;  // How many more are taken to last as long, with no look at the clock.

 private:
  absl::InlinedVector<Tensor, kInlineTensors> tensors_;  // The inputs, and then the outputs.
  size_t input_count_ = 0;
  Slot* slot_ = nullptr;  // Null if nothing is remembered.
  uint64_t serial_ = 0;
};

}  // namespace tilejit::engine
