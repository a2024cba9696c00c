#include "engine/jit_function.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"

#include "backends/eigen/evaluate.h"
#include "engine/emit.h"
#include "engine/guarded.h"
#include "engine/packing.h"
#include "engine/phases.h"
#include "ir/graph/ranks.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

// Two readings of the clock are a large part of a tiny call, so its repeats are timed by sample.
constexpr int64_t kTinyCallNs = 1000;
constexpr int kUntimedRepeats = 15;

std::vector<int64_t> SizesOf(const ir::Graph& graph, const Operands& operands) {
  std::vector<int64_t> sizes;
  for (int dim = 0; dim < graph.dim_names().size(); ++dim) {
    sizes.push_back(*operands.dims().value(dim));
  }
  return sizes;
}

// " at tokens=8 hidden=2048", or nothing if the graph names no dimension.
std::string AtSizes(const ir::Graph& graph, absl::Span<const int64_t> sizes) {
  std::string text = sizes.empty() ? "" : " at";
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    absl::StrAppend(&text, " ", graph.dim_names()[dim], "=", sizes[dim]);
  }
  return text;
}

ir::Storage StorageAt(const std::vector<ir::Storage>& storages, size_t index) {
  return storages.empty() ? ir::Storage() : storages[index];
}

// Equal only for equal specializations of one call. The dimensions come first, and a dynamic one is
// negative.
std::vector<int64_t> Flatten(const ir::Specialization& specialization) {
  std::vector<int64_t> numbers;
  for (const auto [dynamic, value] : specialization.dims)
    numbers.push_back(dynamic ? ~value : value);
  for (const auto* storages : {&specialization.inputs, &specialization.outputs}) {
    for (const ir::Storage& storage : *storages) numbers.push_back(storage.strided_axes);
  }
  return numbers;
}

}  // namespace

JitFunction::JitFunction(std::shared_ptr<Runtime> runtime, ir::Graph graph, std::string name)
    : runtime_(std::move(runtime)),
      graph_(std::move(graph)),
      meters_(std::make_shared<Meters>(std::move(name), options().target)),
      variants_(graph_, *runtime_, *meters_) {
  if (ir::SpansRanks(graph_)) contract_.emplace(graph_);
}

JitFunction::~JitFunction() {
  const std::lock_guard lock(runtime_->mutex);
  if (std::erase(runtime_->functions, this) == 0) return;
  const std::string& name = meters_->name;
  const auto is_namesake = [&](const JitFunction* other) { return other->meters_->name == name; };
  if (std::ranges::none_of(runtime_->functions, is_namesake)) {
    runtime_->departed.erase(name);
    return;
  }
  Guarded([&] {
    AddMetrics(counters(), runtime_->departed[name]);
    return absl::OkStatus();
  }).IgnoreError();
}

absl::StatusOr<std::vector<TensorType>> JitFunction::InferOutputs(absl::Span<const Tensor> inputs) {
  return Guarded([&] {
    Choice choice;
    return Infer(inputs, /*changing=*/0, choice);
  });
}

absl::StatusOr<std::vector<TensorType>> JitFunction::Infer(absl::Span<const Tensor> inputs,
                                                           uint64_t changing, Choice& choice) {
  Operands operands(graph_);
  TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
  TJ_RETURN_IF_ERROR(variants_.Choose(operands, choice, Dynamism::kChanging, changing));
  std::vector<TensorType> types;
  for (const ir::Parameter& output : choice.primitives().outputs) {
    types.push_back({output.dtype, Evaluate(output.shape, choice.symbols)});
    TJ_RETURN_IF_ERROR(CheckSizes(output.name, types.back().shape));
  }
  return types;
}

absl::StatusOr<std::vector<ir::Packing>> JitFunction::Packings(absl::Span<const Tensor> inputs) {
  return Guarded([&]() -> absl::StatusOr<std::vector<ir::Packing>> {
    std::vector<Tensor> dense;
    for (const Tensor& input : inputs) dense.push_back({input.dtype, input.shape});
    Operands operands(graph_);
    TJ_RETURN_IF_ERROR(operands.BindInputs(dense));
    Choice choice;
    TJ_RETURN_IF_ERROR(variants_.Choose(operands, choice, Dynamism::kDeclared));
    if (!runtime_->compiler) return std::vector<ir::Packing>(inputs.size());
    std::vector<ir::Packing> packings =
        ChoosePackings(runtime_->compiler->backend(), graph_, choice.primitives());
    for (size_t i = 0; i < packings.size(); ++i) {
      TJ_ASSIGN_OR_RETURN(const Layout layout, LayoutOf(graph_.inputs()[i].name, inputs[i]));
      if (layout.storage.strided_axes != 0) packings[i] = {};  // Repack takes only dense ones.
    }
    return packings;
  });
}

absl::StatusOr<std::vector<Listing>> JitFunction::Emit(const Dims& dims,
                                                       absl::string_view stage) const {
  return Guarded([&] { return EmitStage(*runtime_, graph_, dims, stage); });
}

absl::StatusOr<int64_t> JitFunction::Prepare(absl::Span<const Tensor> inputs,
                                             absl::Span<const Tensor> outputs,
                                             const CallContext& context) {
  return Guarded([&]() -> absl::StatusOr<int64_t> {
    Operands operands(graph_);
    TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
    if (!outputs.empty()) TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
    BoundCall call;
    TJ_RETURN_IF_ERROR(ChooseCode(operands, {.preparing = true}, call));
    TJ_RETURN_IF_ERROR(runtime_->CheckStream(context.stream));
    if (!call.execution) return 0;
    if (runtime_->devices) {
      TJ_RETURN_IF_ERROR(runtime_->devices->Prepare(call.choice.variant().executable.load()->code(),
                                                    operands.device(), context.stream));
    }
    return call.execution->WorkspaceBytes(WorkersOf(context));
  });
}

absl::StatusOr<int64_t> JitFunction::PrepareUpTo(absl::Span<const Tensor> inputs,
                                                 absl::Span<const Tensor> outputs,
                                                 const CallContext& context) {
  return Guarded([&]() -> absl::StatusOr<int64_t> {
    Prepared prepared;
    TJ_ASSIGN_OR_RETURN(prepared.workspace_bytes, Prepare(inputs, outputs, context));
    Operands operands(graph_);
    TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
    if (!outputs.empty()) TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
    WarmCall call;
    for (int64_t size : SizesOf(graph_, operands)) {
      const bool dynamic = graph_.is_dynamic(static_cast<int>(call.dims.size()));
      call.dims.push_back({dynamic ? WarmSize::kUpTo : WarmSize::kExactly, size});
    }
    for (const Layout& layout : operands.layouts()) {
      (call.inputs.size() < inputs.size() ? call.inputs : call.outputs).push_back(layout.storage);
    }
    TJ_RETURN_IF_ERROR(Warm(call, WorkersOf(context), prepared));
    for (const std::shared_ptr<Code>& code : prepared.code) {
      if (!runtime_->devices || !code->executable()) continue;
      TJ_RETURN_IF_ERROR(runtime_->devices->Prepare(code->executable()->code(), operands.device(),
                                                    context.stream));
    }
    const std::lock_guard lock(runtime_->mutex);
    prepared_code_.merge(prepared.code);
    return prepared.workspace_bytes;
  });
}

absl::Status JitFunction::Warm(const WarmCall& call, int workers, Prepared& prepared) {
  std::vector<int64_t> given;
  std::vector<SizeRange> ranges;
  for (const WarmSize size : call.dims) {
    given.push_back(size.value);
    ranges.push_back(RangeOf(size));
  }
  const auto placed = [&](const absl::Status& status, absl::Span<const int64_t> sizes) {
    return Prefixed(status, meters_->name, AtSizes(graph_, sizes.first(given.size())), ": ");
  };
  Probe first;
  TJ_RETURN_IF_ERROR(placed(WarmAt(call, given, workers, &prepared, first), given));

  std::vector<std::string> compiled_in;
  bool is_endless = false;
  for (int dim = 0; dim < std::ssize(given); ++dim) {
    const bool is_static = first.reason[dim] >= 0;
    if (graph_.is_dynamic(dim) && !is_static && call.dims[dim].kind == WarmSize::kExactly) {
      ranges[dim] = RangeOf({WarmSize::kLike, given[dim]});
    }
    if (ranges[dim].low < ranges[dim].high && is_static) {
      compiled_in.push_back(graph_.dim_names()[dim]);
      is_endless |= call.dims[dim].unbounded;
    }
    // A rank runs the code of the busiest one's size class.
    const bool follows = graph_.is_dynamic(dim) && call.dims[dim].kind == WarmSize::kUpTo;
    if (contract_) ranges.push_back({0, follows ? ir::SizeClass(given[dim]) : 0});
  }
  const auto cover = [&](Prepared* into) {
    return CoverRanges(ranges, [&](absl::Span<const int64_t> sizes) -> absl::StatusOr<Probe> {
      Probe probe;
      const absl::Status status = WarmAt(call, sizes, workers, into, probe);
      // A graph need not be valid at every size of a range.
      if (!absl::IsInvalidArgument(status)) TJ_RETURN_IF_ERROR(placed(status, sizes));
      return probe;
    });
  };
  // The first pass compiles nothing, so a range that is too wide is refused at once.
  absl::Status status =
      is_endless ? absl::OutOfRangeError("it has no upper bound") : cover(nullptr);
  if (status.ok()) status = cover(&prepared);
  if (!absl::IsOutOfRange(status)) return status;
  const std::string cause = compiled_in.empty()
                                ? "too many dimensions vary"
                                : absl::StrCat("each size of ", absl::StrJoin(compiled_in, " and "),
                                               " is compiled by itself");
  return placed(BadInput("the range cannot be warmed up: ", cause, ", and ", status.message(),
                         "; give a smaller range, or warm up the calls that occur one by one"),
                given);
}

absl::Status JitFunction::WarmAt(const WarmCall& call, absl::Span<const int64_t> sizes, int workers,
                                 Prepared* prepared, Probe& probe) {
  Dims dims(graph_);
  uint64_t changing = 0;
  Demand busiest;
  const size_t count = call.dims.size();
  for (size_t dim = 0; dim < count; ++dim) {
    TJ_RETURN_IF_ERROR(dims.Set(graph_.dim_names()[dim], sizes[dim]));
    changing |= uint64_t{call.dims[dim].kind != WarmSize::kExactly} << dim;
    if (sizes.size() > count) busiest.size_classes[dim] = sizes[count + dim];
  }
  std::vector<Tensor> inputs, outputs;
  for (int i = 0; i < graph_.inputs().size(); ++i) {
    probe.reason = {0, -1 - i};  // The input has no shape at these sizes.
    TJ_ASSIGN_OR_RETURN(Extents shape, dims.InputShape(i));
    inputs.push_back(
        StandIn({graph_.inputs()[i].dtype, std::move(shape)}, StorageAt(call.inputs, i)));
  }
  BoundCall bound;
  const absl::StatusOr<std::vector<TensorType>> types = Infer(inputs, changing, bound.choice);
  // With no guard to go by, a failure says nothing of any other size.
  probe.reason = {bound.choice.broken_guard};
  if (bound.choice.broken_guard == 0)
    probe.reason.insert(probe.reason.end(), sizes.begin(), sizes.end());
  TJ_RETURN_IF_ERROR(types.status());
  for (const TensorType& type : *types) {
    outputs.push_back(StandIn(type, StorageAt(call.outputs, outputs.size())));
  }

  Operands operands(graph_);
  TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
  TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
  bound.choice.demand = &busiest;
  TJ_RETURN_IF_ERROR(prepared
                         ? ChooseCode(operands, {.preparing = true, .changing = changing}, bound)
                         : variants_.Choose(operands, bound.choice, Dynamism::kChanging, changing));
  probe = {.is_valid = true, .reason = Flatten(bound.choice.variant().specialization)};
  if (prepared == nullptr) return absl::OkStatus();
  if (const auto& code = bound.choice.variant().code) prepared->code.insert(code);
  if (!bound.execution) return absl::OkStatus();
  TJ_ASSIGN_OR_RETURN(const int64_t bytes, bound.execution->WorkspaceBytes(workers));
  prepared->workspace_bytes = std::max(prepared->workspace_bytes, bytes);
  return absl::OkStatus();
}

absl::Status JitFunction::ChooseCode(const Operands& operands, Request request, BoundCall& call,
                                     Dynamism most) {
  Choice& choice = call.choice;
  TJ_RETURN_IF_ERROR(variants_.Choose(operands, choice, most, request.changing));
  TJ_RETURN_IF_ERROR(operands.CheckOutputs(choice.primitives(), choice.symbols));
  TJ_RETURN_IF_ERROR(FindCode(operands, request.preparing, call));
  if (const Executable* executable = choice.variant().executable;
      executable && call.no_device.ok()) {
    call.execution.emplace(*executable, choice.primitives(), choice.symbols);
    return absl::OkStatus();
  }
  if (options().target == Target::kEigen) return absl::OkStatus();
  // Making a dimension dynamic was our idea, and must not cost a target that was working.
  if (call.why_not == NoCode::kRefused && choice.adapted && has_code_) {
    return ChooseCode(operands, request, call, Dynamism::kDeclared);
  }
  if (operands.device()) {
    return Refused(Explain(call), " (", operands.CheckOnHost("the fallback").message(), ")");
  }
  if (options().allow_fallback) return absl::OkStatus();
  return Refused(Explain(call), " (the fallback to Eigen is forbidden)");
}

absl::Status JitFunction::FindCode(const Operands& operands, bool preparing, BoundCall& call) {
  Variant& variant = call.choice.variant();
  if (!runtime_->devices && operands.device()) {
    return operands.CheckOnHost(absl::StrCat("target ", Name(options().target)));
  }
  if (options().record && !variant.recorded.test_and_set()) {
    runtime_->recorder.Add(graph_, variant.specialization, SizesOf(graph_, operands));
  }
  if (runtime_->devices && !preparing) {
    // A machine with no card compiles only when it is asked to. Running reports any other failure.
    const absl::Status opened = runtime_->devices->Open(operands.device()).status();
    call.no_device = absl::IsUnimplemented(opened) ? opened : absl::OkStatus();
    call.why_not = NoCode::kRefused;
    if (!call.no_device.ok()) return absl::OkStatus();
  }
  if (variant.executable != nullptr) return absl::OkStatus();
  if (runtime_->devices) variant.code->NoteSymbols(call.choice.symbols);
  const absl::StatusOr<NoCode> why_not = GetCode(operands, variant, preparing);
  runtime_->log.Deliver();
  TJ_ASSIGN_OR_RETURN(call.why_not, why_not);
  return absl::OkStatus();
}

absl::StatusOr<NoCode> JitFunction::GetCode(const Operands& operands, Variant& variant,
                                            bool preparing) {
  if (variant.code == nullptr) return NoCode::kRefused;
  Code& code = *variant.code;
  const OnMiss on_miss = runtime_->on_miss;
  runtime_->compiler->Load(code, *variant.primitives, *meters_);
  if (!code.executable() && !code.refusal()) {
    TJ_RETURN_IF_ERROR(preparing ? runtime_->compiler->Compile(code, *variant.primitives, *meters_)
                                 : HandleMiss(operands, variant, on_miss));
  }
  if (const Executable* executable = code.executable()) {
    variant.executable = executable;
    has_code_ = true;
    runtime_->residents.Trim();
  }
  if (code.refusal()) return NoCode::kRefused;
  return on_miss == OnMiss::kFrozen ? NoCode::kFrozen : NoCode::kCompiling;
}

absl::Status JitFunction::HandleMiss(const Operands& operands, Variant& variant, OnMiss on_miss) {
  if (!variant.missed.test_and_set()) {
    ++meters_->misses;
    runtime_->log.Say(on_miss == OnMiss::kWarn ? LogLevel::kWarning : LogLevel::kInfo,
                      absl::StrCat(meters_->name, AtSizes(graph_, SizesOf(graph_, operands)),
                                   " was called before it was compiled; warm it up"));
  }
  switch (on_miss) {
    case OnMiss::kCompile:
    case OnMiss::kWarn:
      return runtime_->compiler->Compile(*variant.code, *variant.primitives, *meters_);
    case OnMiss::kBackground:
      return runtime_->compiler->CompileInBackground(variant.code, *variant.primitives, meters_);
    case OnMiss::kFrozen:
      break;
  }
  return absl::OkStatus();
}

std::string JitFunction::Explain(const BoundCall& call) const {
  switch (call.why_not) {
    case NoCode::kCompiling:
      return "the code for this call is still being compiled; warm it up before serving";
    case NoCode::kFrozen:
      return "the engine is frozen and has no code for this call; warm it up before serving";
    case NoCode::kRefused:
      break;
  }
  const std::shared_ptr<Code>& code = call.choice.variant().code;
  return absl::StrCat("target ", Name(options().target), " refuses this call: ",
                      !call.no_device.ok() ? call.no_device.message()
                      : code               ? *code->refusal()
                                           : runtime_->refusal.message());
}

absl::Status JitFunction::Run(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                              const CallContext& context) {
  const auto run_as = [&](BoundCall& call) {
    absl::Status status = Bind(inputs, outputs, context, call);
    if (status.ok()) status = ExecuteAndFinish(call, PoolOf(context));
    call.TellPeers(status);
    return status;
  };
  absl::Status result = Guarded([&] {
    if (last_call_taken_.test(std::memory_order_relaxed) ||
        last_call_taken_.test_and_set(std::memory_order_acquire)) {
      BoundCall call;
      return run_as(call);
    }
    const absl::Cleanup give_back = [this] {
      last_call_.Release();
      last_call_taken_.clear(std::memory_order_release);
    };
    return run_as(last_call_);
  });
  if (!result.ok()) ++meters_->failures;
  return result;
}

absl::Status JitFunction::ExecuteAndFinish(BoundCall& call, TaskPool& pool) {
  const bool timed = call.untimed_repeats == 0;
  const int64_t start = timed ? Now() : 0;
  absl::Status status = Execute(call, pool);
  if (timed) {
    call.run_ns = Now() - start;
    if (call.run_ns < kTinyCallNs && !runtime_->trace.on()) call.untimed_repeats = kUntimedRepeats;
  } else {
    --call.untimed_repeats;
  }
  Finish(call, status, start, start + call.run_ns);
  return status;
}

std::unique_ptr<PhasedCall> JitFunction::MakePhasedCall() { return MakePhases(*this); }

absl::Status JitFunction::Bind(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                               const CallContext& context, BoundCall& call) {
  const absl::Span<std::byte> workspace = context.workspace.value_or(absl::Span<std::byte>());
  if (contract_) {
    TJ_RETURN_IF_ERROR(BindWithPeers(inputs, outputs, context, call));
  } else if (call.Repeat(inputs, outputs)) {
    runtime_->residents.MarkUsed(*call.choice.pin);
    TJ_RETURN_IF_ERROR(call.operands->CheckMemory(workspace));
  } else {
    TJ_RETURN_IF_ERROR(BindAfresh(inputs, outputs, workspace, call));
  }
  TJ_RETURN_IF_ERROR(runtime_->CheckStream(context.stream));
  if (!call.execution) return absl::OkStatus();

  TJ_ASSIGN_OR_RETURN(const int64_t bytes, call.execution->WorkspaceBytes(WorkersOf(context)));
  if (runtime_->devices) {
    TJ_RETURN_IF_ERROR(call.operands->CheckAlignment());
    // With a tensor in host memory, so is the workspace.
    const bool lent = context.workspace && !call.operands->any_on_host();
    call.stream = context.stream;
    call.device_workspace = lent ? workspace.data() : nullptr;
    if (!lent || workspace.size() >= bytes) return absl::OkStatus();
  }
  if (!context.workspace) {
    const bool may_start_thread = context.pool == nullptr && options().threads != 1;
    TJ_ASSIGN_OR_RETURN(call.loan, runtime_->workspaces.Borrow(bytes, may_start_thread));
  } else if (workspace.size() < bytes) {
    return BadInput("the workspace has ", workspace.size(), " bytes, but this call needs ", bytes,
                    "; prepare the call to learn its size, or pass no workspace");
  }
  call.execution->SetMemory(call.operands->buffers(),
                            call.loan ? call.loan->memory().data() : workspace.data());
  return absl::OkStatus();
}

absl::Status JitFunction::BindAfresh(absl::Span<const Tensor> inputs,
                                     absl::Span<const Tensor> outputs,
                                     absl::Span<const std::byte> workspace, BoundCall& call) {
  Operands& operands = call.Restart(graph_);
  TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
  TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
  TJ_RETURN_IF_ERROR(operands.CheckMemory(workspace));
  TJ_RETURN_IF_ERROR(ChooseCode(operands, {}, call));
  if (call.execution) call.Remember(inputs, outputs);
  return absl::OkStatus();
}

// The code is chosen only once the busiest rank's sizes are known.
absl::Status JitFunction::BindWithPeers(absl::Span<const Tensor> inputs,
                                        absl::Span<const Tensor> outputs,
                                        const CallContext& context, BoundCall& call) {
  Collective& collective = *(call.collective = std::make_unique<Collective>(context.communicator));
  Operands& operands = call.Restart(graph_);
  TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
  TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
  TJ_RETURN_IF_ERROR(operands.CheckMemory(context.workspace.value_or(absl::Span<std::byte>())));
  TJ_RETURN_IF_ERROR(variants_.Choose(operands, call.choice));

  call.device_maps.clear();
  for (const auto& [input, experts] : contract_->maps()) {
    if (operands.IsOnHost(input) || !runtime_->devices) continue;
    call.device_maps.push_back({input, experts.Evaluate(SizesOf(graph_, operands)), inputs[input],
                                operands.buffers()[input]});
  }
  MapCopies copies{.inputs = {inputs.begin(), inputs.end()}};
  if (!call.device_maps.empty()) TJ_RETURN_IF_ERROR(runtime_->devices->ReadMaps(call, copies));
  const auto refresh_maps = [&] {
    if (call.device_maps.empty()) return absl::OkStatus();
    return runtime_->devices->ReadMaps(call, copies, context.stream);
  };
  const Contract::Call mine{copies.inputs, operands.dims(), call.choice.primitives(),
                            call.choice.symbols, refresh_maps};
  TJ_RETURN_IF_ERROR(collective.Agree(*contract_, &mine));
  call.choice.demand = &collective.demand();
  return ChooseCode(operands, {}, call);
}

absl::Status JitFunction::Execute(const BoundCall& call, TaskPool& pool) {
  if (!call.execution) return RunEigen(call, pool);
  return runtime_->devices ? runtime_->devices->Run(call) : RunCode(call, pool);
}

void JitFunction::Finish(const BoundCall& call, const absl::Status& status, int64_t start,
                         int64_t end) {
  if (call.execution && status.ok() && !runtime_->devices) {
    call.execution->CountRows(call.choice.variant().experts);
  }
  meters_->target.store(call.execution ? options().target : Target::kEigen,
                        std::memory_order_relaxed);
  ++meters_->calls;
  meters_->run_ns += end - start;
  const bool fell_back = !call.execution && options().target != Target::kEigen;
  runtime_->trace.Add(fell_back ? "fallback" : "call", meters_->name, start, end);
}

absl::Status JitFunction::RunCode(const BoundCall& call, TaskPool& pool) {
  const Execution& execution = *call.execution;
  Trace& trace = runtime_->trace;
  int64_t launches = 0, cycles = 0;
  const absl::Cleanup count = [&] {
    meters_->launches += launches;
    if (cycles > 0) meters_->cycles += cycles;
  };
  for (int launch = 0; launch < execution.launches().size(); ++launch) {
    TJ_ASSIGN_OR_RETURN(const int64_t tasks, execution.TaskCount(launch));
    if (tasks == 0) continue;
    const bool exchanges = execution.launches()[launch].exchange.has_value();
    launches += !exchanges;
    const int64_t start = trace.on() ? Now() : 0;
    TJ_RETURN_IF_ERROR(exchanges ? execution.Exchange(launch, *call.collective, pool, cycles)
                                 : execution.Launch(launch, tasks, pool, cycles));
    if (trace.on()) trace.Add("kernel", execution.launches()[launch].name, start, Now());
    TJ_RETURN_IF_ERROR(execution.CheckIds(launch));
  }
  return absl::OkStatus();
}

absl::Status JitFunction::RunEigen(const BoundCall& call, TaskPool& pool) {
  const Variant& variant = call.choice.variant();
  if (options().target != Target::kEigen) {
    const std::string reason = Explain(call);
    if (meters_->CountFallback(call.why_not, reason)) {
      runtime_->log.Warn(absl::StrCat(meters_->name, " is falling back to Eigen: ", reason));
    }
  }
  const absl::Span<const Buffer> tensors = call.operands->buffers();
  return eigen::Evaluate(
      *variant.primitives, tensors.first(graph_.inputs().size()),
      tensors.last(graph_.outputs().size()), call.choice.symbols, pool,
      {.batch_invariant = options().batch_invariant,
       .max_isa = options().cpu_isa == "sse2" ? eigen::Isa::kBaseline : eigen::Isa::kAvx2,
       .on_sort = [&](ir::NodeId node,
                      const int32_t* sorted) { variant.experts.Count(node, sorted); },
       .exchange =
           [&](const ir::Exchange& exchange, absl::Span<const Buffer> buffers) {
             return call.collective->Exchange(exchange, call.choice.symbols, buffers);
           }});
}

}  // namespace tilejit::engine
