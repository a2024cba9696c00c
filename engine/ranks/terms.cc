#include "engine/ranks/terms.h"

#define XXH_INLINE_ALL
#define XXH_NO_XXH3
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"

#include "ir/graph/print.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

int64_t MapEntry(const Tensor& map, int64_t rank, int64_t place) {
  const int bytes = ir::ByteSize(map.dtype);
  const int64_t row_stride = map.strides.empty() ? map.shape[1] : map.strides[0];
  const char* const row = map.sliced
                              ? static_cast<const char* const*>(map.data)[rank]
                              : static_cast<const char*>(map.data) + rank * row_stride * bytes;
  const char* const entry = row + place * (map.strides.empty() ? 1 : map.strides[1]) * bytes;
  const auto read = [entry](auto number) -> int64_t {
    std::memcpy(&number, entry, sizeof(number));
    return number;
  };
  return map.dtype == ir::DType::kI32 ? read(int32_t{}) : read(int64_t{});
}

// Shows `visit` the op and the sizes of each exchange that the user's tensors go through.
void ForEachExchange(const Contract::Call& call,
                     absl::FunctionRef<void(absl::string_view, const Extents&)> visit) {
  for (const ir::Node& node : call.primitives.nodes) {
    const auto* exchange = node.As<ir::primitive::Exchange>();
    if (exchange == nullptr || exchange->kind == ir::ExchangeKind::kBlocks) continue;
    Extents sizes = Evaluate(node.shape, call.symbols);
    if (exchange->kind == ir::ExchangeKind::kRows) sizes.erase(sizes.begin());
    visit(call.primitives.calls[node.call], sizes);
  }
}

}  // namespace

int64_t OwnCapacity(const ir::Capacity& capacity, absl::Span<const int64_t> symbols) {
  int64_t most = 0;
  for (const ir::Dim& tokens : capacity.tokens) most = std::max(most, tokens.Evaluate(symbols));
  return most;
}

uint64_t Digest(absl::string_view text, uint64_t seed) {
  return XXH64(text.data(), text.size(), seed);
}

uint64_t Digest(absl::Span<const int64_t> numbers, uint64_t seed) {
  return XXH64(numbers.data(), numbers.size() * sizeof(int64_t), seed);
}

absl::StatusOr<std::vector<int64_t>> ReadExpertMap(absl::string_view name, const Tensor& map,
                                                   int ranks, int64_t experts) {
  const auto wrong = [&](const auto&... cause) {
    return BadInput("the expert map '", name, "' ", cause...);
  };
  if (map.shape[0] != ranks) {
    return wrong("is ", ToString(map.shape), ", but the call has ", ranks,
                 ranks == 1 ? " rank; start the others, and give each call its communicator"
                            : " ranks; give it a row for each");
  }
  std::vector<int64_t> entries;
  entries.reserve(ranks * map.shape[1]);
  std::vector<int> holder(experts, -1);
  for (int rank = 0; rank < ranks; ++rank) {
    for (int64_t place = 0; place < map.shape[1]; ++place) {
      const int64_t expert = entries.emplace_back(MapEntry(map, rank, place));
      if (expert == -1) continue;
      if (expert < 0 || expert >= experts) {
        return wrong("holds ", expert, " at [", rank, ", ", place,
                     "]; an entry is an expert in [0, ", experts, "), or -1 for none");
      }
      if (holder[expert] >= 0) {
        return wrong("lists expert ", expert, " for rank ", holder[expert], " and again for rank ",
                     rank, "; give each expert one place");
      }
      holder[expert] = rank;
    }
  }
  const auto homeless = std::ranges::find(holder, -1);
  if (homeless == holder.end()) return entries;
  return wrong("lacks expert ", homeless - holder.begin(), "; give each expert one place");
}

// The text leaves out the order of the dimensions, which the terms go by.
Contract::Contract(const ir::Graph& graph)
    : graph_(graph),
      maps_(ir::ExpertMaps(graph)),
      graph_digest_(Digest(ir::PrintGraph(graph), Digest(absl::StrJoin(graph.dim_names(), " ")))) {}

std::string Contract::Describe(const Peers& peers, Terms::Part part, const Call* call) const {
  if (part == Terms::kSizes && call) return DescribeSizes(*call);
  if (part == Terms::kSchedule) return absl::StrCat("'", peers.allreduce_schedule(), "'");
  if (part != Terms::kGraph) return "";
  return absl::StrCat(graph_.file().empty() ? "one" : graph_.file(), " with ",
                      graph_.calls().size(), " ops and the digest ",
                      absl::Hex(graph_digest_ >> 32, absl::kZeroPad8));
}

absl::StatusOr<Terms> Contract::TermsOf(const Peers& peers, const Call* call) const {
  Terms terms{{graph_digest_, Digest(peers.allreduce_schedule())}};
  if (call == nullptr) return terms;
  uint64_t& sizes = terms.digests[Terms::kSizes];
  absl::InlinedVector<int64_t, 16> dims;
  for (int dim = 0; dim < graph_.dim_names().size(); ++dim) {
    const int64_t size = dims.emplace_back(*call->dims.value(dim));
    if (graph_.is_dynamic(dim)) {
      terms.demand.size_classes[dim] = ir::SizeClass(size);
    } else {
      sizes = Digest({size}, sizes);
    }
  }
  ForEachExchange(*call,
                  [&](absl::string_view, const Extents& moved) { sizes = Digest(moved, sizes); });
  if (call->primitives.capacity) {
    terms.demand.capacity = call->symbols[call->primitives.capacity->symbol];
  }
  for (const auto& [input, experts] : maps_) {
    const Tensor& map = call->inputs[input];
    // A map is left on its device only if there is no card to read it from, so the call will fail.
    if (map.device.kind != Device::kHost && map.shape[0] == peers.ranks()) continue;
    TJ_ASSIGN_OR_RETURN(
        const std::vector<int64_t> entries,
        ReadExpertMap(graph_.inputs()[input].name, map, peers.ranks(), experts.Evaluate(dims)));
    terms.digests[Terms::kMaps] = Digest(entries, terms.digests[Terms::kMaps]);
  }
  return terms;
}

std::string Contract::DescribeSizes(const Call& call) const {
  std::vector<std::string> parts;
  for (int dim = 0; dim < graph_.dim_names().size(); ++dim) {
    if (graph_.is_dynamic(dim)) continue;
    parts.push_back(absl::StrCat(graph_.dim_names()[dim], "=", *call.dims.value(dim)));
  }
  ForEachExchange(call, [&](absl::string_view op, const Extents& moved) {
    parts.push_back(absl::StrCat(op, ToString(moved)));
  });
  return absl::StrJoin(parts, " ");
}

}  // namespace tilejit::engine
