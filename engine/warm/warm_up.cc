#include "engine/warm/warm_up.h"

#include <algorithm>
#include <utility>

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
    for (const ir::Storage& storage : *storages)
      numbers.insert(numbers.end(), {storage.strided_axes, storage.unit_axis});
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

// The strided axes of a view of an input's first keys, if it is a cache.
uint8_t StridedAxesOfPrefix(const FunctionState& function, int input, const TensorLayout& layout) {
  const ir::Shape& shape = function.graph.inputs()[input].shape;
  uint8_t axes = layout.storage.strided_axes;
  if (layout.storage.packing) return axes;
  for (int axis = 0, outer = -1; axis + 1 < layout.rank; ++axis) {
    const std::optional<int> dim = shape[axis].symbol();
    if (dim && outer >= 0 && function.variants.CountsKeys(*dim)) axes |= 1 << outer;
    if (layout.sizes[axis] > 1) outer = axis;
  }
  return axes;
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

absl::Status WarmUpCachePrefixes(FunctionState& function, const Operands& operands, WarmCall call,
                                 int workers, Prepared& prepared) {
  Choice choice;
  TJ_RETURN_IF_ERROR(function.variants.Choose(operands, choice));
  const ir::PrimitiveGraph& graph = choice.primitives();
  bool differs = false;
  for (int input = 0; input < std::ssize(call.inputs); ++input) {
    const uint8_t axes = StridedAxesOfPrefix(function, input, operands.layouts()[input]);
    if (std::exchange(call.inputs[input].strided_axes, axes) == axes) continue;
    differs = true;
    for (const ir::Alias alias : graph.aliases) {
      if (alias.input == input && !call.outputs.empty() &&
          graph.outputs[alias.output].shape == graph.inputs[input].shape) {
        call.outputs[alias.output].strided_axes = axes;
      }
    }
  }
  if (!differs) return absl::OkStatus();
  // The caller may never pass such a view, so it is no error if the graph or the target takes none.
  const absl::Status status = WarmUp(function, call, workers, prepared);
  return absl::IsInvalidArgument(status) || absl::IsUnimplemented(status) ? absl::OkStatus()
                                                                          : status;
}

}  // namespace tilejit::engine
