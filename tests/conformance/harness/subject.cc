#include "tests/conformance/harness/subject.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

#include "engine/engine.h"
#include "engine/targets.h"
#include "frontends/text/parse.h"
#include "ir/support/status.h"
#include "tests/conformance/harness/keep_pto_ir.h"
#include "tests/conformance/harness/targets.h"
#include "tests/conformance/qemu/qemu_backend.h"
#include "tests/conformance/reference/interpret.h"

namespace tilejit::conformance {
namespace {

// What a rank needs depends on the others' tokens.
constexpr int64_t kWorkspaceOfRank = 2 << 20;

std::vector<engine::Tensor> Views(absl::Span<const StoredTensor> tensors) {
  std::vector<engine::Tensor> views;
  for (const StoredTensor& tensor : tensors) views.push_back(tensor.view());
  return views;
}

}  // namespace

absl::StatusOr<Subject> Subject::Make(engine::Options options, absl::string_view text) {
  options.allow_fallback = false;
  options.disk_cache = false;
  TJ_ASSIGN_OR_RETURN(ir::Graph graph, text::ParseGraph(text, "graph"));
  absl::string_view isa = options.cpu_isa;
  const bool on_qemu = absl::ConsumeSuffix(&isa, "-qemu");
  options.cpu_isa = std::string(isa);
  std::unique_ptr<Backend> backend = on_qemu ? MakeQemuBackend(options.cpu_isa) : nullptr;
  if (KeepsPtoIr() && Target{.options = options}.is_ascend()) {
    TJ_ASSIGN_OR_RETURN(backend, engine::MakeBackend(options));
    backend = KeepingPtoIr(std::move(backend));
  }
  TJ_ASSIGN_OR_RETURN(const engine::Engine engine,
                      backend ? engine::Engine::Create(options, std::move(backend))
                              : engine::Engine::Create(options));
  TJ_ASSIGN_OR_RETURN(auto function, engine.MakeFunction(std::move(graph)));
  return Subject(options.target, std::move(function));
}

absl::StatusOr<Arrays> Subject::Run(const Arrays& inputs, absl::Span<const Layout> layouts,
                                    TaskPool* pool, engine::Communicator* communicator) {
  std::vector<StoredTensor> stored;
  for (const reference::Array& input : inputs) {
    stored.push_back(StoredTensor::Input(input, layouts[stored.size() % layouts.size()]));
  }
  return RunOnViews(Views(stored), layouts, pool, communicator);
}

absl::StatusOr<Arrays> Subject::RunOnViews(absl::Span<const engine::Tensor> inputs,
                                           absl::Span<const Layout> layouts, TaskPool* pool,
                                           engine::Communicator* communicator) {
  return RunInto(inputs, {}, layouts, pool, communicator);
}

std::optional<int> Subject::UpdateOf(int input) const {
  const std::vector<ir::Graph::Output>& outputs = graph().outputs();
  const auto update = std::ranges::find(outputs, graph().inputs()[input].name + "_updated",
                                        &ir::Graph::Output::name);
  return update == outputs.end() ? std::nullopt : std::optional<int>(update - outputs.begin());
}

absl::StatusOr<Arrays> Subject::RunInPlace(const Arrays& inputs, absl::Span<const Layout> layouts,
                                           TaskPool* pool) {
  std::vector<StoredTensor> stored;
  std::map<int, StoredTensor> shared;
  for (int i = 0; i < inputs.size(); ++i) {
    const std::optional<int> update = UpdateOf(i);
    const auto store = update ? StoredTensor::InPlace : StoredTensor::Input;
    stored.push_back(store(inputs[i], layouts[i % layouts.size()]));
    if (update) shared.emplace(*update, stored.back());
  }
  return RunInto(Views(stored), std::move(shared), layouts, pool, nullptr);
}

absl::StatusOr<Arrays> Subject::RunInto(absl::Span<const engine::Tensor> inputs,
                                        std::map<int, StoredTensor> given_outputs,
                                        absl::Span<const Layout> layouts, TaskPool* pool,
                                        engine::Communicator* communicator) {
  TJ_ASSIGN_OR_RETURN(const auto types, function_->InferOutputs(inputs));
  std::vector<StoredTensor> stored;
  for (const engine::TensorType& type : types) {
    const Layout layout = layouts[(inputs.size() + stored.size()) % layouts.size()];
    auto given = given_outputs.extract(static_cast<int>(stored.size()));
    stored.push_back(given ? std::move(given.mapped()) : StoredTensor::Output(type, layout));
  }
  const std::vector<engine::Tensor> outputs = Views(stored);
  TJ_ASSIGN_OR_RETURN(
      const int64_t bytes,
      communicator ? kWorkspaceOfRank : function_->Prepare(inputs, outputs, {.pool = pool}));
  const GuardedBytes workspace(bytes);
  // NaN as any float, and a wild index as any integer.
  for (int64_t i = 0; i < bytes; ++i) {
    std::byte& byte = workspace.bytes()[i];
    byte = reinterpret_cast<uintptr_t>(&byte) % 2 ? std::byte{0x7F} : std::byte{0xFF};
  }

  const absl::Status status =
      function_->Run(inputs, outputs,
                     {.pool = pool, .workspace = workspace.bytes(), .communicator = communicator});
  if (!status.ok()) {
    if (std::ranges::all_of(stored, &StoredTensor::Untouched)) return status;
    return absl::DataLossError("a call wrote to an output and then failed: " + status.ToString());
  }
  Arrays results;
  bool has_elements = false;
  for (const StoredTensor& output : stored) {
    const std::string& name = graph().outputs()[results.size()].name;
    if (!output.GapsUntouched()) return absl::DataLossError("the call wrote to a gap of " + name);
    has_elements |= !results.emplace_back(output.Read()).data.empty();
  }
  TJ_RETURN_IF_ERROR(CheckWhatRan(has_elements));
  return results;
}

absl::Status Subject::CheckWhatRan(bool has_elements) const {
  const engine::Counters counters = function_->counters();
  const bool generated = target_ != engine::Target::kEigen;
  const bool launched = counters.launches > 0;
  if (counters.target == target_ && counters.fallbacks == 0 &&
      (launched == generated || !has_elements)) {
    return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat("the call ran on ", engine::Name(counters.target),
                                          " with ", counters.launches, " launches and ",
                                          counters.fallbacks, " fallbacks"));
}

absl::Status Subject::CompareOutputs(const Arrays& got, const Arrays& wanted) const {
  if (got.size() != wanted.size()) return absl::DataLossError("the output counts differ");
  std::vector<std::string> faults;
  for (int i = 0; i < got.size(); ++i) {
    const absl::Status status = Compare(got[i], wanted[i]);
    if (!status.ok())
      faults.push_back(absl::StrCat(graph().outputs()[i].name, ": ", status.message()));
  }
  return faults.empty() ? absl::OkStatus() : absl::DataLossError(absl::StrJoin(faults, "\n"));
}

absl::Status Subject::Check(const Sizes& sizes, absl::Span<const Layout> layouts, uint64_t seed,
                            Sharpness& sharpness) {
  Random random(seed);
  const Arrays inputs = RandomInputs(graph(), sizes, random);
  const auto wanted = reference::Interpret(graph(), DimValues(graph(), sizes), inputs);
  const auto verdict = [&](const absl::StatusOr<Arrays>& got) -> absl::Status {
    if (!got.ok()) {
      return wanted.status().code() == got.status().code() ? absl::OkStatus() : got.status();
    }
    if (!wanted.ok()) return absl::DataLossError("the call ran, but " + wanted.status().ToString());
    for (const reference::Array& output : *wanted) sharpness.Add(output);
    return CompareOutputs(*got, *wanted);
  };
  std::string context = absl::StrJoin(sizes, " ", absl::PairFormatter("=")) + ", layouts ";
  for (Layout layout : layouts) absl::StrAppend(&context, static_cast<int>(layout));
  TJ_RETURN_IF_ERROR(Prefixed(verdict(Run(inputs, layouts)), context, ", seed ", seed, ":\n"));
  for (int i = 0; i < inputs.size(); ++i) {
    if (!UpdateOf(i)) continue;
    return Prefixed(verdict(RunInPlace(inputs, layouts)), context, ", seed ", seed,
                    ", in place:\n");
  }
  return absl::OkStatus();
}

}  // namespace tilejit::conformance
