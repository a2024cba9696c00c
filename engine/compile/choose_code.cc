#include "engine/compile/choose_code.h"

#include <algorithm>

#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

absl::Status HandleMiss(FunctionState& function, const Operands& operands, Variant& variant,
                        OnMiss on_miss) {
  if (!variant.missed.test_and_set()) {
    ++function.meters->misses;
    function.runtime->log.Say(
        on_miss == OnMiss::kWarn ? LogLevel::kWarning : LogLevel::kInfo,
        absl::StrCat(function.meters->name, AtSizes(function.graph, operands.dims().values()),
                     " was called before it was compiled; warm it up"));
  }
  switch (on_miss) {
    case OnMiss::kCompile:
    case OnMiss::kWarn:
      return function.runtime->compiler->Compile(*variant.code, *variant.primitives,
                                                 *function.meters);
    case OnMiss::kBackground:
      return function.runtime->compiler->CompileInBackground(variant.code, *variant.primitives,
                                                             function.meters);
    case OnMiss::kFrozen:
      break;
  }
  return absl::OkStatus();
}

// Returns why the variant has no executable, if it still has none.
absl::StatusOr<NoCode> GetCode(FunctionState& function, const Operands& operands, Variant& variant,
                               bool preparing) {
  if (variant.code == nullptr) return NoCode::kRefused;
  Code& code = *variant.code;
  const OnMiss on_miss = function.runtime->on_miss;
  function.runtime->compiler->Load(code, *variant.primitives, *function.meters);
  if (!code.executable() && !code.refusal()) {
    TJ_RETURN_IF_ERROR(
        preparing ? function.runtime->compiler->Compile(code, *variant.primitives, *function.meters)
                  : HandleMiss(function, operands, variant, on_miss));
  }
  if (const Executable* executable = code.executable()) {
    variant.executable = executable;
    function.has_code = true;
    function.runtime->variant_cache.Trim();
  }
  if (code.refusal()) return NoCode::kRefused;
  return on_miss == OnMiss::kFrozen ? NoCode::kFrozen : NoCode::kCompiling;
}

void RecordOnce(FunctionState& function, const Operands& operands, Variant& variant) {
  if (!function.runtime->options.record || variant.recorded.test_and_set()) return;
  function.runtime->recorder.Add(function.graph, variant.specialization, operands.dims().values(),
                                 function.contract.has_value());
}

bool LoadCode(FunctionState& function, Variant& variant) {
  function.runtime->compiler->Load(*variant.code, *variant.primitives, *function.meters);
  return variant.code->executable() != nullptr;
}

bool HasUnitAxis(const Operands& operands) {
  return std::ranges::any_of(
      operands.layouts(), [](const TensorLayout& layout) { return layout.storage.unit_axis >= 0; });
}

// Whether the code for any strides runs a call with a unit axis, which would otherwise miss. That
// code is slower, so an engine that compiles silently takes it only if it was prepared.
bool DefersToAnyStrides(FunctionState& function, const Operands& operands, const Choice& choice,
                        Dynamism most) {
  Variant& own = choice.variant();
  if (own.executable != nullptr || own.code == nullptr || !HasUnitAxis(operands)) return false;
  if (own.defers) return own.code->executable() == nullptr;
  if (LoadCode(function, own)) return false;
  Choice general{.demand = choice.demand, .any_strides = true};
  if (!function.variants.Choose(operands, general, most).ok()) return false;
  if (function.runtime->on_miss == OnMiss::kCompile && !general.variant().code->is_prepared())
    return false;
  if (!LoadCode(function, general.variant())) return false;
  RecordOnce(function, operands, own);
  own.defers = true;
  return true;
}

absl::Status FindCode(FunctionState& function, const Operands& operands, bool preparing,
                      BoundCall& call) {
  Variant& variant = call.choice.variant();
  if (!function.runtime->devices && operands.device()) {
    return operands.CheckOnHost(absl::StrCat("target ", Name(function.runtime->options.target)));
  }
  RecordOnce(function, operands, variant);
  if (preparing && variant.code) variant.code->MarkPrepared();
  if (function.runtime->devices && !preparing) {
    // A machine with no card compiles only when it is asked to. Running reports any other failure.
    const absl::Status opened = function.runtime->devices->Open(operands.device()).status();
    call.no_device = absl::IsUnimplemented(opened) ? opened : absl::OkStatus();
    call.why_not = NoCode::kRefused;
    if (!call.no_device.ok()) return absl::OkStatus();
  }
  if (variant.executable != nullptr) return absl::OkStatus();
  if (function.runtime->devices) variant.code->NoteSymbols(call.choice.symbols);
  const absl::StatusOr<NoCode> why_not = GetCode(function, operands, variant, preparing);
  function.runtime->log.Deliver();
  TJ_ASSIGN_OR_RETURN(call.why_not, why_not);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<TensorType>> InferTypes(FunctionState& function,
                                                   absl::Span<const Tensor> inputs,
                                                   uint64_t changing, Choice& choice) {
  Operands operands(function.graph);
  TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
  TJ_RETURN_IF_ERROR(function.variants.Choose(operands, choice, Dynamism::kChanging, changing));
  std::vector<TensorType> types;
  for (const ir::Parameter& output : choice.primitives().outputs) {
    types.push_back(TypeOf(output, choice.symbols));
    TJ_RETURN_IF_ERROR(CheckSizes(output.name, types.back().shape));
  }
  return types;
}

absl::Status ChooseCode(FunctionState& function, const Operands& operands, CodeRequest request,
                        BoundCall& call, Dynamism most) {
  Choice& choice = call.choice;
  choice.any_strides = request.any_strides;
  TJ_RETURN_IF_ERROR(function.variants.Choose(operands, choice, most, request.changing));
  if (!request.preparing && !request.any_strides &&
      DefersToAnyStrides(function, operands, choice, most)) {
    return ChooseCode(function, operands, {.any_strides = true}, call, most);
  }
  TJ_RETURN_IF_ERROR(operands.CheckOutputs(choice.primitives(), choice.symbols));
  TJ_RETURN_IF_ERROR(operands.CheckAliases(choice.primitives()));
  TJ_RETURN_IF_ERROR(FindCode(function, operands, request.preparing, call));
  if (const Executable* executable = choice.variant().executable;
      executable && call.no_device.ok()) {
    call.execution.emplace(*executable, choice.primitives(), choice.symbols);
    return absl::OkStatus();
  }
  if (function.runtime->options.target == Target::kEigen) return absl::OkStatus();
  // Making a dimension dynamic was our idea, and must not cost a target that was working.
  if (call.why_not == NoCode::kRefused && choice.adapted && function.has_code) {
    return ChooseCode(function, operands, request, call, Dynamism::kDeclared);
  }
  if (operands.device()) {
    return Refused(WhyNoCode(function, call), " (", operands.CheckOnHost("the fallback").message(),
                   ")");
  }
  if (function.runtime->options.allow_fallback) return absl::OkStatus();
  return Refused(WhyNoCode(function, call), " (the fallback to Eigen is forbidden)");
}

std::string WhyNoCode(const FunctionState& function, const BoundCall& call) {
  switch (call.why_not) {
    case NoCode::kCompiling:
      return "the code for this call is still being compiled; warm it up before serving";
    case NoCode::kFrozen:
      return "the engine is frozen and has no code for this call; warm it up before serving";
    case NoCode::kRefused:
      break;
  }
  const std::shared_ptr<Code>& code = call.choice.variant().code;
  return absl::StrCat("target ", Name(function.runtime->options.target), " refuses this call: ",
                      !call.no_device.ok() ? call.no_device.message()
                      : code               ? *code->refusal()
                                           : function.runtime->refusal.message());
}

}  // namespace tilejit::engine
