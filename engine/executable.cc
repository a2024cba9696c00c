#include "engine/executable.h"

#include <cstring>

#include "absl/container/inlined_vector.h"

#include "engine/operands.h"
#include "ir/status.h"

namespace tilejit::engine {
namespace {

constexpr int64_t kAlignment = ir::Plan::kAlignment;

// Where a plan's temporaries lie in a workspace. The workers' scratch follows them.
class Slots {
 public:
  Slots(const ir::Plan& plan, absl::Span<const int64_t> symbols)
      : plan_(plan), symbols_(symbols), offsets_(plan.slots) {
    bytes_ = ir::RoundUp(plan.LayOutWorkspace(symbols, absl::MakeSpan(offsets_)), kAlignment);
  }

  int64_t bytes() const { return bytes_; }
  Buffer Temporary(std::byte* workspace, int index) const {
    const ir::Plan::Temporary& temporary = plan_.temporaries[index];
    return {.data = workspace + offsets_[temporary.slot],
            .bytes = temporary.bytes.Evaluate(symbols_)};
  }

 private:
  const ir::Plan& plan_;
  absl::Span<const int64_t> symbols_;
  absl::InlinedVector<int64_t, 64> offsets_;
  int64_t bytes_;
};

Buffer Resolve(ir::BufferRef buffer, const Invocation& call, const Slots& slots,
               std::byte* workspace) {
  switch (buffer.kind) {
    case ir::BufferRef::kInput:
      return call.inputs[buffer.index];
    case ir::BufferRef::kOutput:
      return call.outputs[buffer.index];
    case ir::BufferRef::kTemporary:
      break;
  }
  return slots.Temporary(workspace, buffer.index);
}

absl::Status ReadIdStatus(const Invocation& call, ir::NodeId check, const Buffer& buffer) {
  ir::IdStatus found;
  if (buffer.bytes < sizeof(found)) return Bug("an id check has no room for its status");
  std::memcpy(&found, buffer.data, sizeof(found));
  if (found.position < 0) return absl::OkStatus();
  return ir::BadIdError(call.graph, check, found.position, found.id, call.symbols);
}

}  // namespace

absl::StatusOr<Executable> Executable::Load(const Backend& backend, const ir::PrimitiveGraph& graph,
                                            const Compiled& compiled) {
  for (const ir::Plan::Launch& launch : compiled.plan.launches) {
    if (!launch.check) continue;
    const size_t node = launch.check->node;
    if (node >= graph.nodes.size() || !graph.nodes[node].As<ir::primitive::CheckIds>()) {
      return Bug("launch ", launch.name, " reports on node ", node, ", which checks no ids");
    }
  }
  TJ_ASSIGN_OR_RETURN(std::unique_ptr<LoadedCode> code, backend.Load(compiled.code));
  return Executable(compiled.plan, std::move(code));
}

absl::StatusOr<int64_t> Executable::WorkspaceBytes(absl::Span<const int64_t> symbols,
                                                   int workers) const {
  const int64_t used = ir::SaturatingAdd(Slots(plan_, symbols).bytes(),
                                         ir::SaturatingMultiply(code_->scratch_bytes(), workers));
  const int64_t bytes = ir::SaturatingAdd(used, kAlignment);
  if (bytes == ir::kOverflow) {
    return BadInput("the call's intermediate values are larger than any memory; split the call");
  }
  return bytes;
}

absl::Status Executable::Run(const Invocation& call, std::byte* workspace,
                             RunTotals& totals) const {
  workspace += -reinterpret_cast<uintptr_t>(workspace) % kAlignment;
  const Slots slots(plan_, call.symbols);
  Buffers buffers;
  for (int kernel = 0; kernel < plan_.launches.size(); ++kernel) {
    const ir::Plan::Launch& launch = plan_.launches[kernel];
    const int64_t tasks = launch.TaskCount(call.symbols);
    if (tasks == 0) continue;
    if (tasks == ir::kOverflow) {
      return BadInput("kernel ", launch.name, " has too many tasks to count; split the call");
    }
    buffers.clear();
    for (ir::BufferRef buffer : launch.buffers) {
      buffers.push_back(Resolve(buffer, call, slots, workspace));
    }
    ++totals.launches;
    TJ_RETURN_IF_ERROR(code_->Launch({.kernel = kernel,
                                      .tasks = tasks,
                                      .buffers = buffers,
                                      .symbols = call.symbols,
                                      .pool = &call.pool,
                                      .scratch = workspace + slots.bytes(),
                                      .cycles = &totals.cycles}));
    if (launch.check) {
      TJ_RETURN_IF_ERROR(
          ReadIdStatus(call, launch.check->node, slots.Temporary(workspace, launch.check->status)));
    }
  }
  return absl::OkStatus();
}

}  // namespace tilejit::engine
