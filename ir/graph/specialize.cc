#include "ir/graph/specialize.h"

#include <algorithm>
#include <utility>

#include "ir/graph/builder.h"
#include "ir/graph/packed_weights.h"
#include "ir/ops/expansion.h"
#include "ir/support/status.h"

namespace tilejit::ir {
namespace {

struct SizeRange {
  int64_t highest;
  int64_t typical;
};
constexpr SizeRange kSizeRanges[kSizeClasses] = {
    {1, 1}, {16, 8}, {128, 64}, {1024, 512}, {kOverflow, 4096}};

// A run-time stride is never the unit stride of a dense last axis, which is all a schedule asks.
constexpr int64_t kTypicalStride = 4096;

class Specializer {
 public:
  Specializer(const Graph& graph, const Specialization& specialization)
      : graph_(graph), specialization_(specialization), values_(graph.value_count()) {
    for (size_t i = 0; i < specialization.dims.size(); ++i) {
      const auto [dynamic, value] = specialization.dims[i];
      dims_.push_back(dynamic ? builder_.AddSymbol({graph.dim_names()[i], TypicalSize(value)})
                              : Dim(value));
    }
  }

  absl::StatusOr<PrimitiveGraph> Run() && {
    for (size_t i = 0; i < graph_.inputs().size(); ++i) TJ_RETURN_IF_ERROR(AddInput(i));
    for (const Graph::Call& call : graph_.calls()) {
      absl::StatusOr<std::vector<Value>> results =
          Expansion(builder_, orders_, call, values_, dims_).Run();
      if (!results.ok()) return Prefixed(results.status(), graph_.Where(call.place));
      for (size_t i = 0; i < results->size(); ++i) values_[call.results[i].index] = (*results)[i];
    }
    for (size_t i = 0; i < graph_.outputs().size(); ++i) TJ_RETURN_IF_ERROR(AddOutput(i));
    PrimitiveGraph primitives = std::move(builder_).Finish();
    for (int input = 0; input < std::ssize(specialization_.inputs); ++input) {
      const Packing packing = specialization_.inputs[input].packing;
      if (packing) TJ_RETURN_IF_ERROR(MarkPacked(primitives, input, packing));
    }
    return primitives;
  }

 private:
  // Of a quantized type, `shape` is that of its bytes.
  Parameter Describe(const std::string& name, DType dtype, Shape shape,
                     const std::vector<Storage>& storages, size_t index) {
    const Storage storage = storages.empty() ? Storage{} : storages[index];
    const auto is_strided = [&](size_t axis) { return (storage.strided_axes >> axis & 1) != 0; };
    Shape strides(shape.size(), 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!is_strided(axis)) continue;
      strides[axis] = builder_.AddSymbol({absl::StrCat(name, ".stride", axis), kTypicalStride});
      if (std::cmp_equal(axis, storage.unit_axis)) strides[axis] = 1;
    }
    for (size_t axis = shape.size() - 1; axis-- > 0;) {
      if (!is_strided(axis)) strides[axis] = strides[axis + 1] * shape[axis + 1];
    }
    if (storage.sliced) strides[0] = 0;
    if (!IsQuantized(dtype)) return {name, dtype, std::move(shape), strides, storage.sliced};
    return {name, DType::kU8, std::move(shape), strides, storage.sliced, dtype};
  }

  absl::StatusOr<Dim> RowBytes(const Graph::Input& input, const Dim& values) const {
    const int block = BlockValues(input.dtype);
    if (const auto blocks = values.DivideExactly(block)) return *blocks * ByteSize(input.dtype);
    const std::string cause =
        absl::StrCat(graph_.Where(input.place), "input '", input.name, "' has rows of ",
                     values.ToString(builder_.graph().SymbolNames()), " values, but ",
                     Name(input.dtype), " stores whole blocks of ", block);
    if (!values.constant()) return absl::FailedPreconditionError(cause + "; make that static");
    return BadInput(cause, "; check the shape, which counts values and not bytes");
  }

  absl::Status AddInput(size_t index) {
    const Graph::Input& input = graph_.inputs()[index];
    Shape shape;
    bool legal = true;
    for (const Dim& size : input.shape) {
      shape.push_back(size.Substitute(dims_));
      legal =
          legal && (shape.back().symbol() || builder_.Assume({Guard::kNotNegative, shape.back()}));
    }
    if (!legal || !builder_.Assume({Guard::kNotNegative, kMaxElements - ElementCount(shape)})) {
      return BadInput(graph_.Where(input.place), "input '", input.name, "' would be ",
                      ToString(shape, builder_.graph().SymbolNames()), "; a tensor holds 0 to ",
                      kMaxElements, " elements");
    }
    if (IsQuantized(input.dtype)) {
      TJ_ASSIGN_OR_RETURN(shape.back(), RowBytes(input, shape.back()));
    }
    const NodeId node = builder_.AddInput(
        Describe(input.name, input.dtype, std::move(shape), specialization_.inputs, index));
    values_[input.value.index] = Tensor{{builder_, node}, input.dtype};
    return absl::OkStatus();
  }

  absl::Status AddOutput(size_t index) {
    const Graph::Output& output = graph_.outputs()[index];
    const auto* tensor = std::get_if<Tensor>(&values_[output.value.index]);
    if (!tensor || tensor->rank() == 0) {
      return BadInput(graph_.Where(output.place), "output '", output.name, "' must be a tensor",
                      tensor ? ", not a number" : "; for the rows per expert, use group_sizes");
    }
    builder_.AddOutput(
        Describe(output.name, tensor->dtype, tensor->held.shape(), specialization_.outputs, index),
        tensor->held.id());
    return absl::OkStatus();
  }

  const Graph& graph_;
  const Specialization& specialization_;
  PrimitiveBuilder builder_;
  RowOrders orders_{builder_};
  std::vector<Dim> dims_;
  std::vector<Value> values_;
};

}  // namespace

absl::Status CheckDimsAreInInputs(const Graph& graph) {
  std::vector<bool> found(graph.dim_names().size());
  for (const Graph::Input& input : graph.inputs()) {
    for (const Dim& size : input.shape) {
      for (const Dim::Term& term : size.terms()) {
        for (int dim : term.symbols) found[dim] = true;
      }
    }
  }
  const auto absent = std::ranges::find(found, false);
  if (absent == found.end()) return absl::OkStatus();
  return BadInput("dimension '", graph.dim_names()[absent - found.begin()],
                  "' is in the shape of no input, so no call can give its size; remove it");
}

int SizeClass(int64_t size) {
  return std::ranges::lower_bound(kSizeRanges, size, {}, &SizeRange::highest) - kSizeRanges;
}

int64_t LowestSize(int size_class) {
  return size_class == 0 ? 0 : kSizeRanges[size_class - 1].highest + 1;
}

int64_t TypicalSize(int size_class) { return kSizeRanges[size_class].typical; }

absl::StatusOr<PrimitiveGraph> Specialize(const Graph& graph,
                                          const Specialization& specialization) {
  if (graph.outputs().empty()) {
    return BadInput(graph.file(), graph.file().empty() ? "" : ": ",
                    "the graph has no output; name one, as in 'output y'");
  }
  if (specialization.dims.size() != graph.dim_names().size()) {
    return Bug("a specialization must bind every named dimension");
  }
  return Specializer(graph, specialization).Run();
}

bool GuardsHold(const PrimitiveGraph& graph, absl::Span<const int64_t> symbols) {
  return std::ranges::all_of(graph.guards, [symbols](const Guard& guard) {
    return guard.HoldsFor(guard.value.Evaluate(symbols));
  });
}

absl::Status CheckGraph(const Graph& graph) {
  TJ_RETURN_IF_ERROR(
      Prefixed(CheckDimsAreInInputs(graph), graph.file(), graph.file().empty() ? "" : ": "));
  const Specialization open{std::vector<DimBinding>(graph.dim_names().size(), {.dynamic = true})};
  const absl::Status status = Specialize(graph, open).status();
  return absl::IsFailedPrecondition(status) ? absl::OkStatus() : status;
}

}  // namespace tilejit::ir
