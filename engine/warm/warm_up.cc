#include "engine/warm/warm_up.h"

#include <algorithm>

#include "absl/strings/str_join.h"

#include "engine/compile/choose_code.h"
#include "engine/warm/warm_ranges.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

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

// Chooses the variant for `call` at `sizes`, and with `prepared` also gets its code. Fails if the
// call is invalid there, and `probe` then says why. `sizes` may go on with a busier rank's classes.
absl::Status WarmAt(FunctionState& function, const WarmCall& call, absl::Span<const int64_t> sizes,
                    int workers, Prepared* prepared, Probe& probe) {
  Dims dims(function.graph);
  uint64_t changing = 0;
  Demand busiest;
  const size_t count = call.dims.size();
  for (size_t dim = 0; dim < count; ++dim) {
    TJ_RETURN_IF_ERROR(dims.Set(function.graph.dim_names()[dim], sizes[dim]));
    changing |= uint64_t{call.dims[dim].kind != WarmSize::kExactly} << dim;
    if (sizes.size() > count) busiest.size_classes[dim] = sizes[count + dim];
  }
  std::vector<Tensor> inputs, outputs;
  for (int i = 0; i < function.graph.inputs().size(); ++i) {
    probe.reason = {0, -1 - i};  // The input has no shape at these sizes.
    TJ_ASSIGN_OR_RETURN(Extents shape, dims.InputShape(i));
    inputs.push_back(
        StandIn({function.graph.inputs()[i].dtype, std::move(shape)}, StorageAt(call.inputs, i)));
  }
  BoundCall bound;
  const absl::StatusOr<std::vector<TensorType>> types =
      InferTypes(function, inputs, changing, bound.choice);
  // With no guard to go by, a failure says nothing of any other size.
  probe.reason = {bound.choice.broken_guard};
  if (bound.choice.broken_guard == 0)
    probe.reason.insert(probe.reason.end(), sizes.begin(), sizes.end());
  TJ_RETURN_IF_ERROR(types.status());
  for (const TensorType& type : *types) {
    outputs.push_back(StandIn(type, StorageAt(call.outputs, outputs.size())));
  }

  Operands operands(function.graph);
  TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
  TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
  bound.choice.demand = &busiest;
  TJ_RETURN_IF_ERROR(
      prepared ? ChooseCode(function, operands, {.preparing = true, .changing = changing}, bound)
               : function.variants.Choose(operands, bound.choice, Dynamism::kChanging, changing));
  probe = {.is_valid = true, .reason = Flatten(bound.choice.variant().specialization)};
  if (prepared == nullptr) return absl::OkStatus();
  if (const auto& code = bound.choice.variant().code) prepared->code.insert(code);
  if (!bound.execution) return absl::OkStatus();
  TJ_ASSIGN_OR_RETURN(const int64_t bytes, bound.execution->WorkspaceBytes(workers));
  prepared->workspace_bytes = std::max(prepared->workspace_bytes, bytes);
  return absl::OkStatus();
}

}  // namespace

absl::Status WarmUp(FunctionState& function, const WarmCall& call, int workers,
                    Prepared& prepared) {
  std::vector<int64_t> given;
  std::vector<SizeRange> ranges;
  for (const WarmSize size : call.dims) {
    given.push_back(size.value);
    ranges.push_back(RangeOf(size));
  }
  const auto placed = [&](const absl::Status& status, absl::Span<const int64_t> sizes) {
    return Prefixed(status, function.meters->name,
                    AtSizes(function.graph, sizes.first(given.size())), ": ");
  };
  Probe first;
  TJ_RETURN_IF_ERROR(placed(WarmAt(function, call, given, workers, &prepared, first), given));

  std::vector<std::string> compiled_in;
  bool is_endless = false;
  for (int dim = 0; dim < std::ssize(given); ++dim) {
    const bool is_static = first.reason[dim] >= 0;
    if (function.graph.is_dynamic(dim) && !is_static && call.dims[dim].kind == WarmSize::kExactly) {
      ranges[dim] = RangeOf({WarmSize::kLike, given[dim]});
    }
    if (ranges[dim].low < ranges[dim].high && is_static) {
      compiled_in.push_back(function.graph.dim_names()[dim]);
      is_endless |= call.dims[dim].unbounded;
    }
    // A rank runs the code of the busiest one's size class.
    const bool follows = function.graph.is_dynamic(dim) && call.dims[dim].kind == WarmSize::kUpTo;
    if (function.contract) ranges.push_back({0, follows ? ir::SizeClass(given[dim]) : 0});
  }
  const auto cover = [&](Prepared* into) {
    return CoverRanges(ranges, [&](absl::Span<const int64_t> sizes) -> absl::StatusOr<Probe> {
      Probe probe;
      const absl::Status status = WarmAt(function, call, sizes, workers, into, probe);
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

}  // namespace tilejit::engine
