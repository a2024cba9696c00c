#include "engine/exec/executable.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/device.h"
#include "engine/exec/launch_group.h"
#include "ir/graph/view.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

constexpr int64_t kAlignment = ir::Plan::kAlignment;

template <typename Op>
bool NodeIs(const ir::PrimitiveGraph& graph, size_t node) {
  return node < graph.nodes.size() && graph.nodes[node].As<Op>();
}

std::vector<Executable::Hazard> HazardsOf(const ir::PrimitiveGraph& graph, const ir::Plan& plan) {
  std::vector<Executable::Hazard> hazards;
  for (const ir::Alias alias : graph.aliases) {
    if (std::ranges::count(plan.safe_aliases, alias) > 0) continue;
    auto hazard = std::ranges::find(hazards, alias.input, &Executable::Hazard::input);
    if (hazard == hazards.end()) {
      const ir::Parameter& input = graph.inputs[alias.input];
      const ir::Dim bytes = ir::Reach(input.shape, input.strides) * ByteSize(input.dtype);
      hazard = hazards.insert(hazard, {alias.input, bytes});
    }
    hazard->outputs.push_back(alias.output);
  }
  return hazards;
}

}  // namespace

absl::StatusOr<Executable> Executable::Load(const Backend& backend, const ir::PrimitiveGraph& graph,
                                            const Compiled& compiled) {
  for (const ir::Plan::Launch& launch : compiled.plan.launches) {
    if (launch.check && !NodeIs<ir::primitive::CheckIds>(graph, launch.check->node)) {
      return Bug("launch ", launch.name, " reports on a node that checks no ids");
    }
  }
  for (const ir::Plan::Sort& sort : compiled.plan.sorts) {
    if (!NodeIs<ir::primitive::GroupBy>(graph, sort.node)) {
      return Bug("the plan has rows sorted by node ", sort.node, ", which sorts none");
    }
  }
  TJ_ASSIGN_OR_RETURN(std::unique_ptr<LoadedCode> code, backend.Load(compiled.code));
  return Executable(compiled.plan, HazardsOf(graph, compiled.plan), std::move(code));
}

Execution::Execution(const Executable& executable, const ir::PrimitiveGraph& graph,
                     absl::Span<const int64_t> symbols)
    : plan_(executable.plan()),
      hazards_(executable.hazards()),
      code_(executable.code()),
      graph_(graph),
      symbols_(symbols),
      offsets_(plan_.slots),
      slot_bytes_(plan_.LayOutWorkspace(symbols, absl::MakeSpan(offsets_))) {
  for (const ir::Plan::Temporary& temporary :
       absl::MakeSpan(plan_.temporaries).subspan(0, kKeptSizes)) {
    temporary_bytes_.push_back(temporary.bytes.Evaluate(symbols));
  }
  for (const ir::Plan::Launch& launch : launches().subspan(0, kKeptSizes)) {
    task_counts_.push_back(launch.TaskCount(symbols));
  }
}

// The call's checks have refused any overlap of an output with an input that starts elsewhere.
bool Execution::HasAlias(absl::Span<const Buffer> tensors, ir::Alias alias) const {
  const Buffer &input = tensors[alias.input],
               &output = tensors[graph_.inputs.size() + alias.output];
  return input.data == output.data && input.bytes > 0 && output.bytes > 0;
}

template <typename Visit>
int64_t Execution::ForEachSaved(absl::Span<const Buffer> tensors, Visit visit) const {
  int64_t end = 0;
  for (const Executable::Hazard& hazard : hazards_) {
    const auto is_given = [&](int output) { return HasAlias(tensors, {output, hazard.input}); };
    if (!tensors.empty() && std::ranges::none_of(hazard.outputs, is_given)) continue;
    visit(hazard.input, end);
    const int64_t bytes = std::max<int64_t>(hazard.bytes.Evaluate(symbols_), 0);
    end = ir::SaturatingAdd(end, ir::RoundUp(bytes, kAlignment));
  }
  return end;
}

absl::StatusOr<int64_t> Execution::WorkspaceBytes(int workers,
                                                  absl::Span<const Buffer> tensors) const {
  const int64_t saved = ForEachSaved(tensors, [](int, int64_t) {});
  const int64_t scratch = ir::SaturatingMultiply(code_.scratch_bytes(), workers);
  const int64_t bytes = ir::SaturatingAdd(ir::SaturatingAdd(slot_bytes_, scratch),
                                          ir::SaturatingAdd(saved, kAlignment));
  if (bytes == ir::kOverflow) {
    return BadInput("the call's intermediate values are larger than any memory; split the call");
  }
  return bytes;
}

void Execution::SetMemory(absl::Span<const Buffer> tensors, std::byte* workspace) {
  tensors_ = tensors;
  saved_bytes_ = ForEachSaved(tensors, [](int, int64_t) {});
  workspace_ = workspace + -reinterpret_cast<uintptr_t>(workspace) % kAlignment + saved_bytes_;
}

void Execution::SaveInputs(absl::Span<const TensorLayout> layouts) const {
  ForEachSaved(tensors_, [&](int input, int64_t offset) {
    CopyElements(layouts[input], tensors_[input].data, workspace_ - saved_bytes_ + offset);
  });
}

absl::Status Execution::SaveInputs(DeviceStream& stream) const {
  absl::Status status;
  ForEachSaved(tensors_, [&](int input, int64_t offset) {
    const Buffer& original = tensors_[input];
    status.Update(stream.Copy(workspace_ - saved_bytes_ + offset, original.data, original.bytes));
  });
  return status;
}

absl::StatusOr<int64_t> Execution::TaskCount(int launch, int halvings) const {
  const std::optional<ir::Alias>& copies = plan_.launches[launch].copies;
  if (copies && HasAlias(tensors_, *copies)) return 0;
  const int64_t tasks = halvings == 0 && launch < task_counts_.size()
                            ? task_counts_[launch]
                            : plan_.launches[launch].TaskCount(symbols_, halvings);
  if (tasks != ir::kOverflow) return tasks;
  return BadInput("kernel ", plan_.launches[launch].name,
                  " has too many tasks to count; split the call");
}

absl::Status Execution::Launch(const LaunchGroup& group, TaskPool& pool, int64_t& cycles) const {
  const auto request = [&](int launch, int64_t tasks, const Buffers& buffers) {
    return LaunchRequest{.kernel = launch,
                         .tasks = tasks,
                         .buffers = buffers,
                         .symbols = symbols_,
                         .pool = &pool,
                         .scratch = workspace_ + slot_bytes_,
                         .cycles = &cycles,
                         .halvings = group.halvings};
  };
  if (group.end == group.begin + 1) {
    return code_.Launch(request(group.begin, group.tasks, BuffersOf(group.begin)));
  }
  std::array<Buffers, ir::Plan::kMostJointLaunches> buffers;
  absl::InlinedVector<LaunchRequest, ir::Plan::kMostJointLaunches> requests;
  for (int launch = group.begin; launch < group.end; ++launch) {
    TJ_ASSIGN_OR_RETURN(const int64_t tasks, TaskCount(launch, group.halvings));
    Buffers& own = buffers[requests.size()];
    own = BuffersOf(launch);
    requests.push_back(request(launch, tasks, own));
  }
  return code_.LaunchTogether(requests);
}

absl::Status Execution::Exchange(int launch, Collective& collective, TaskPool& pool,
                                 int64_t& cycles) const {
  const ir::Exchange& exchange = *plan_.launches[launch].exchange;
  const Buffers buffers = BuffersOf(launch);
  if (!code_.RunsExchanges(collective.peers())) {
    return collective.Exchange(exchange, symbols_, buffers);
  }
  return collective.Exchange(exchange, symbols_, buffers, [&] {
    return code_.Launch({.kernel = launch,
                         .tasks = 1,
                         .buffers = buffers,
                         .symbols = symbols_,
                         .pool = &pool,
                         .scratch = workspace_ + slot_bytes_,
                         .cycles = &cycles,
                         .exchange = &exchange,
                         .peers = &collective.peers()});
  });
}

absl::Status Execution::Enqueue(int launch, int64_t tasks, DeviceStream& stream,
                                Peers* peers) const {
  const Buffers buffers = BuffersOf(launch);
  return code_.Launch({.kernel = launch,
                       .tasks = tasks,
                       .buffers = buffers,
                       .symbols = symbols_,
                       .scratch = workspace_ + slot_bytes_,
                       .exchange = peers ? &*plan_.launches[launch].exchange : nullptr,
                       .peers = peers,
                       .stream = &stream});
}

absl::Status Execution::CheckIds(int launch) const {
  const std::optional<ir::Plan::IdCheck>& check = plan_.launches[launch].check;
  if (!check) return absl::OkStatus();
  const Buffer status = Temporary(check->status);
  ir::IdStatus found;
  if (status.bytes < sizeof(found)) return Bug("an id check has no room for its status");
  std::memcpy(&found, status.data, sizeof(found));
  if (found.position < 0) return absl::OkStatus();
  return ir::BadIdError(graph_, check->node, found.position, found.id, symbols_);
}

void Execution::CountRows(const ExpertMeters& meters) const {
  for (const ir::Plan::Sort& sort : plan_.sorts) {
    const Buffer result = Temporary(sort.result);
    const int64_t offsets = graph_.nodes[sort.node].As<ir::primitive::GroupBy>()->groups + 1;
    // With no rows, the sort may not have run.
    if (result.bytes > offsets * sizeof(int32_t)) {
      meters.Count(sort.node, static_cast<const int32_t*>(result.data));
    }
  }
}

Buffer Execution::Temporary(int index) const {
  const ir::Plan::Temporary& temporary = plan_.temporaries[index];
  return {.data = workspace_ + offsets_[temporary.slot],
          .bytes = index < temporary_bytes_.size() ? temporary_bytes_[index]
                                                   : temporary.bytes.Evaluate(symbols_)};
}

Buffers Execution::BuffersOf(int launch) const {
  Buffers buffers;
  for (ir::BufferRef buffer : plan_.launches[launch].buffers) buffers.push_back(Resolve(buffer));
  return buffers;
}

Buffer Execution::Resolve(ir::BufferRef buffer) const {
  switch (buffer.kind) {
    case ir::BufferRef::kInput: {
      Buffer read = tensors_[buffer.index];
      if (!saves_inputs()) return read;
      ForEachSaved(tensors_, [&](int input, int64_t offset) {
        if (input == buffer.index) read.data = workspace_ - saved_bytes_ + offset;
      });
      return read;
    }
    case ir::BufferRef::kOutput:
      return tensors_[graph_.inputs.size() + buffer.index];
    case ir::BufferRef::kTemporary:
      break;
  }
  return Temporary(buffer.index);
}

}  // namespace tilejit::engine
