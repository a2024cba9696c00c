#include "engine/device/queue.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <string>
#include <utility>

#include "absl/strings/match.h"

#include "engine/device/device_calls.h"
#include "engine/device/staging.h"
#include "engine/guarded.h"
#include "engine/runtime.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

class FrozenStore final : public CodeStore {
 public:
  explicit FrozenStore(CodeStore& store) : store_(store) {}

  absl::StatusOr<std::string> FindOrMake(absl::string_view subject, Make) override {
    return store_.FindOrMake(subject, [](std::string&) -> absl::StatusOr<std::string> {
      return Refused(
          "the engine is frozen and has no kernel for this exchange; make the call once before "
          "freezing");
    });
  }

 private:
  CodeStore& store_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Queue>> Queue::Open(std::shared_ptr<Accelerator> device, void* lent,
                                                   Runtime& runtime) {
  std::shared_ptr<Queue> queue(new Queue(std::move(device), lent != nullptr, runtime));
  for (Batch& batch : queue->batches_) {
    batch.calls.reserve(kCallsPerBatch);
    TJ_ASSIGN_OR_RETURN(batch.reports, queue->device_->AllocatePinned(Pending::kMostReportBytes));
  }
  TJ_ASSIGN_OR_RETURN(queue->stream_, queue->device_->OpenStream(lent));
  return queue;
}

Queue::~Queue() {
  stream_.reset();
  Guarded([&] {
    const absl::Status usable = device_->CheckUsable();
    return absl::IsAborted(usable) ? Blame(usable, nullptr, {}) : usable;
  }).IgnoreError();
}

absl::Status Queue::Run(const BoundCall& call) {
  const std::lock_guard lock(mutex_);
  TJ_ASSIGN_OR_RETURN(const bool is_capturing, stream_->IsCapturing());
  if (Blocks(call) && !is_capturing) TJ_RETURN_IF_ERROR(Blame(Drain(), nullptr, {}));
  Clues clues;
  const absl::Status status = is_capturing ? Capture(call, clues) : Submit(call, clues);
  return Blame(status, &call, std::move(clues));
}

absl::StatusOr<std::byte*> Queue::WorkspaceFor(const BoundCall& call, Block& own) {
  if (call.device_workspace != nullptr) return call.device_workspace;
  TJ_ASSIGN_OR_RETURN(const int64_t bytes,
                      call.execution->WorkspaceBytes(/*workers=*/1, call.operands->buffers()));
  TJ_RETURN_IF_ERROR(Reserve(own, bytes));
  return own.memory.get();
}

absl::Status Queue::Capture(const BoundCall& call, Clues& clues) {
  if (Blocks(call)) return CannotCapture("has a tensor in host memory");
  Execution execution = *call.execution;
  const std::shared_ptr<const Origin>& origin = call.choice.variant().origin;
  TJ_RETURN_IF_ERROR(origin->device_code().LoadOnto(*device_));
  TJ_ASSIGN_OR_RETURN(std::byte* const workspace, WorkspaceFor(call, captured_workspace_));
  execution.SetMemory(call.operands->buffers(), workspace);
  DeviceMemory report;
  if (const int64_t bytes = Pending::ReportBytes(*origin, {}); bytes > 0) {
    TJ_ASSIGN_OR_RETURN(report, device_->AllocatePinned(bytes));
  }
  Pending pending(origin, call.choice.symbols, report.get());
  {
    const std::lock_guard lock(captured_mutex_);
    captured_.push_back({pending, report, captured_workspace_.memory});
  }
  TJ_RETURN_IF_ERROR(execution.SaveInputs(*stream_));
  return LaunchAll(call, execution, pending, clues);
}

bool Queue::IsCapturing() {
  const std::lock_guard lock(mutex_);
  return stream_->IsCapturing().value_or(false);
}

absl::Status Queue::CheckReplays() {
  if (!device_->CheckUsable().ok()) return absl::OkStatus();
  const std::lock_guard lock(captured_mutex_);
  absl::Status status;
  for (const Captured& captured : captured_) {
    const absl::Status found = captured.call.CheckIds();
    if (found.ok()) continue;
    ++captured.call.origin().meters->failures;
    captured.call.Clear();
    status.Update(found);
  }
  return status;
}

absl::Status Queue::Submit(const BoundCall& call, Clues& clues) {
  const std::shared_ptr<const Origin>& origin = call.choice.variant().origin;
  TJ_RETURN_IF_ERROR(origin->device_code().LoadOnto(*device_));
  const int64_t report_bytes = Pending::ReportBytes(*origin, call.device_maps);
  TJ_RETURN_IF_ERROR(MakeRoom(report_bytes));

  Execution execution = *call.execution;
  TJ_ASSIGN_OR_RETURN(std::byte* const workspace, WorkspaceFor(call, workspace_));
  Staging staging(*call.operands, *device_);
  TJ_RETURN_IF_ERROR(Reserve(staging_, staging.bytes()));
  TJ_RETURN_IF_ERROR(staging.Upload(staging_.memory.get()));
  execution.SetMemory(staging.buffers(), workspace);

  Batch& batch = batches_[filling_];
  Pending& pending = batch.calls.emplace_back(origin, call.choice.symbols,
                                              batch.reports.get() + batch.report_bytes);
  batch.report_bytes += report_bytes;
  absl::Status status = pending.CopyMaps(call.device_maps, *stream_);
  if (status.ok()) status = execution.SaveInputs(*stream_);
  if (status.ok()) status = LaunchAll(call, execution, pending, clues);
  // Even after a failure, since some kernels may have been enqueued.
  status.Update(stream_->Mark(filling_));
  if (Blocks(call)) status.Update(stream_->Wait());
  if (!status.ok()) pending.AddFilesOfExchanges(clues.files);
  if (!Blocks(call)) return status;

  if (status.ok()) pending.CountRows();
  if (device_->CheckUsable().ok()) batch.calls.pop_back();
  return status.ok() ? staging.Download() : status;
}

absl::Status Queue::LaunchAll(const BoundCall& call, const Execution& execution, Pending& pending,
                              Clues& clues) {
  // Beside the copies, a wait for each kernel costs little, and shows which one fails.
  const bool one_by_one = call.operands->any_on_host();
  for (int launch = 0; launch < execution.launches().size(); ++launch) {
    const ir::Plan::Launch& step = execution.launches()[launch];
    TJ_ASSIGN_OR_RETURN(const int64_t tasks, execution.TaskCount(launch));
    if (tasks == 0) continue;
    absl::Status status = [&] {
      if (!step.exchange) return execution.Enqueue(launch, tasks, *stream_);
      const absl::StatusOr<bool> can_launch = PrepareExchange(call, launch, pending, clues);
      return can_launch.ok() ? Exchange(call, execution, launch, *can_launch) : can_launch.status();
    }();
    // A fault here may be that of any earlier kernel.
    if (!status.ok() && (one_by_one || !absl::IsAborted(status))) clues.launch = launch;
    TJ_RETURN_IF_ERROR(status);
    pending.origin().meters->launches += !step.exchange;
    TJ_RETURN_IF_ERROR(pending.CopyIdStatus(execution, launch, *stream_));
    if (!one_by_one && !(step.check && Blocks(call))) continue;
    status = stream_->Wait();
    if (!status.ok() && one_by_one) clues.launch = launch;
    TJ_RETURN_IF_ERROR(status);
    TJ_RETURN_IF_ERROR(pending.CheckIds());
  }
  return pending.CopyOffsets(execution, *stream_);
}

absl::StatusOr<bool> Queue::PrepareExchange(const BoundCall& call, int launch, Pending& pending,
                                            Clues& clues) {
  const Origin& origin = pending.origin();
  Peers& peers = call.collective->peers();
  if (!origin.device_code().RunsExchanges(peers)) return false;
  const bool is_frozen = runtime_.on_miss == OnMiss::kFrozen;
  FrozenStore frozen(*runtime_.compiler);
  std::vector<Listing> rejected;
  const absl::StatusOr<const DeviceCode*> kernel = origin.device_code().PrepareExchange(
      {.symbols = call.choice.symbols,
       .exchange = &*origin.plan().launches[launch].exchange,
       .peers = &peers,
       .stream = stream_.get()},
      is_frozen ? static_cast<CodeStore&>(frozen) : *runtime_.compiler, rejected);
  if (kernel.ok()) {
    pending.NoteExchange(launch, **kernel);
    return true;
  }
  AddFilesOfExchange(launch, std::move(rejected), clues.files);
  if (!absl::IsUnimplemented(kernel.status()) || !runtime_.options.allow_fallback)
    return kernel.status();

  const std::string reason(
      Blame(kernel.status(), &call, {launch, std::exchange(clues.files, {})}).message());
  if (origin.meters->CountFallback(is_frozen ? NoCode::kFrozen : NoCode::kRefused, reason)) {
    const ForkDelay not_under_our_lock;
    runtime_.log.Warn(
        absl::StrCat(origin.meters->name, " is exchanging through the host: ", reason));
  }
  return false;
}

// If some rank has no kernels for it, the bytes go by way of the host and its transport.
absl::Status Queue::Exchange(const BoundCall& call, const Execution& execution, int launch,
                             bool can_launch) {
  Collective& collective = *call.collective;
  const ir::Exchange& exchange = *execution.launches()[launch].exchange;
  TJ_ASSIGN_OR_RETURN(
      const Collective::Route route,
      collective.MeetFor(exchange, call.choice.symbols,
                         can_launch ? Collective::Kernels::kOnDevice : Collective::Kernels::kNone));
  if (route == Collective::Route::kNone) return absl::OkStatus();
  if (route == Collective::Route::kKernels) {
    return execution.Enqueue(launch, /*tasks=*/1, *stream_, &collective.peers());
  }
  const Buffers on_device = execution.BuffersOf(launch);
  Buffers on_host;
  std::vector<std::vector<std::byte>> copies;
  const absl::Status downloaded = Guarded([&] {
    TJ_RETURN_IF_ERROR(stream_->Wait());
    for (const Buffer& buffer : on_device) {
      on_host.push_back({copies.emplace_back(buffer.bytes).data(), buffer.bytes});
      TJ_RETURN_IF_ERROR(device_->Download(on_host.back().data, buffer.data, buffer.bytes));
    }
    return absl::OkStatus();
  });
  // The peers are waiting for data, and would take our next header for it.
  TJ_RETURN_IF_ERROR(collective.peers().Break(downloaded));
  TJ_RETURN_IF_ERROR(collective.Move(exchange, call.choice.symbols, on_host));
  return device_->Upload(on_device.back().data, on_host.back().data, on_host.back().bytes);
}

absl::Status Queue::Reserve(Block& block, int64_t bytes) {
  if (bytes <= block.bytes) return absl::OkStatus();
  // Growing by half keeps a rising token count from allocating at each step.
  const int64_t ample = std::max(bytes, block.bytes + block.bytes / 2);
  if (HasCalls()) batches_[filling_].outgrown.push_back(block.memory);
  block = {};
  absl::StatusOr<DeviceMemory> memory = device_->Allocate(ample);
  const bool is_tight = absl::IsResourceExhausted(memory.status()) && ample > bytes;
  if (is_tight) memory = device_->Allocate(bytes);
  TJ_RETURN_IF_ERROR(memory.status());
  block = {*std::move(memory), is_tight ? bytes : ample};
  return absl::OkStatus();
}

absl::Status Queue::MakeRoom(int64_t report_bytes) {
  const Batch& batch = batches_[filling_];
  if (batch.calls.size() < kCallsPerBatch &&
      batch.report_bytes + report_bytes <= Pending::kMostReportBytes) {
    return absl::OkStatus();
  }
  // Unless the device is a whole batch behind, it has long passed this mark.
  TJ_RETURN_IF_ERROR(stream_->WaitForMark(1 - filling_));
  filling_ = 1 - filling_;
  Retire(batches_[filling_]);
  return absl::OkStatus();
}

absl::Status Queue::Drain() {
  if (HasCalls()) TJ_RETURN_IF_ERROR(stream_->Wait());
  Retire(batches_[1 - filling_]);
  Retire(batches_[filling_]);
  return absl::OkStatus();
}

void Queue::Retire(Batch& batch) {
  for (const Pending& pending : batch.calls) {
    const absl::Status status = pending.CheckIds();
    if (status.ok()) {
      pending.CountRows();
    } else {
      ++pending.origin().meters->failures;
      unreported_.Update(status);
    }
  }
  batch.calls.clear();
  batch.report_bytes = 0;
  batch.outgrown.clear();
}

absl::Status Queue::Wait() {
  // A child of fork() is refused, and may find the lock taken.
  if (absl::Status usable = device_->CheckUsable(); absl::IsUnimplemented(usable)) return usable;
  const std::lock_guard lock(mutex_);
  if (HasCalls() && stream_->IsCapturing().value_or(false)) {
    return BadInput("a wait would spoil the capture of this stream; wait before it or after");
  }
  TJ_RETURN_IF_ERROR(Blame(Drain(), nullptr, {}));
  TJ_RETURN_IF_ERROR(device_->CheckUsable());
  return std::exchange(unreported_, absl::OkStatus());
}

absl::Status Queue::WaitForStream() {
  const std::lock_guard lock(mutex_);
  return Blame(stream_->Wait(), nullptr, {});
}

bool Queue::IsIdle() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock && !HasCalls() && captured_.empty() && unreported_.ok();
}

absl::Status Queue::Blame(const absl::Status& cause, const BoundCall* call, Clues clues) {
  const bool leaves_nothing =
      absl::IsInvalidArgument(cause) || (absl::IsUnimplemented(cause) && clues.files.empty());
  if (cause.ok() || leaves_nothing || blamed_) return cause;
  blamed_ = !device_->CheckUsable().ok();

  // The calls that may have caused it, the earliest first, and narrowed down by the kernel's name.
  std::vector<const Pending*> suspects;
  if (call == nullptr || blamed_) {
    for (int batch : {1 - filling_, filling_}) {
      for (const Pending& pending : batches_[batch].calls) suspects.push_back(&pending);
    }
  }
  if (suspects.empty() && call == nullptr) return cause;
  Postmortem found = device_->Examine();
  const auto is_named = [&](const Pending* one) { return one->LaunchOf(found.symbol).has_value(); };
  const bool any_is_named = std::ranges::any_of(suspects, is_named);
  // The queue that has that call reports it.
  if (found.is_ours && !any_is_named) return cause;
  if (any_is_named) std::erase_if(suspects, std::not_fn(is_named));
  const bool is_this_call = call != nullptr && (suspects.empty() || Blocks(*call));
  std::optional<int> launch = is_this_call && found.symbol.empty() ? clues.launch : std::nullopt;
  if (any_is_named) launch = suspects[0]->LaunchOf(found.symbol);

  Buffers host_inputs;
  Incident incident = is_this_call ? IncidentOf(*call, host_inputs) : suspects[0]->ToIncident();
  if (is_this_call) {
    std::ranges::move(clues.files, std::back_inserter(incident.files));
  } else {
    ++suspects[0]->origin().meters->failures;
  }
  std::string message(cause.message());
  if (launch) {
    message = absl::StrCat("kernel ", incident.plan.launches[*launch].name, ": ", message);
  }
  if (!found.summary.empty()) absl::StrAppend(&message, "\n", found.summary);
  if (!launch && !found.symbol.empty()) {
    absl::StrAppend(&message, "\nthat kernel is not one of this engine's calls on this stream");
  } else if (suspects.size() > 1) {
    absl::StrAppend(&message, "\nthis is the first of ", suspects.size(),
                    " enqueued calls that could have caused it");
  }
  if (blamed_ && !absl::StrContains(cause.message(), "quarantined")) {
    absl::StrAppend(&message, "\ndevice ", device_->index(), " is now quarantined");
  }
  incident.has_quarantined = blamed_;
  incident.files.push_back({"device.txt", device_->Describe()});
  std::ranges::move(found.logs, std::back_inserter(incident.files));
  return runtime_.evidence->Report({cause.code(), message}, std::move(incident));
}

Incident IncidentOf(const BoundCall& call, Buffers& host_inputs) {
  const Operands& operands = *call.operands;
  for (int i = 0; i < operands.input_count(); ++i) {
    host_inputs.push_back(operands.IsOnHost(i) ? operands.buffers()[i] : Buffer());
  }
  Incident incident = call.choice.variant().origin->ToIncident(call.choice.symbols);
  incident.inputs = host_inputs;
  return incident;
}

}  // namespace tilejit::engine
