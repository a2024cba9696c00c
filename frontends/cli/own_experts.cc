#include "frontends/cli/own_experts.h"

#include <algorithm>
#include <cstring>

#include "engine/ranks/terms.h"
#include "ir/graph/ranks.h"
#include "ir/ops/families.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

std::optional<int64_t> KnownSize(const ir::Dim& size, const engine::Dims& dims) {
  return size.symbol() ? dims.value(*size.symbol()) : size.constant();
}

}  // namespace

absl::Status OwnExperts::ReadMaps(files::TensorStore& store, engine::Dims& dims) {
  for (const auto& [index, count] : ir::ExpertMaps(*graph_)) {
    const ir::Graph::Input& input = graph_->inputs()[index];
    const std::optional<int64_t> experts = KnownSize(count, dims);
    if (experts.value_or(0) < 1 || *experts > ir::kMaxExperts) {
      return BadInput(graph_->file(), ": a sharded dispatch needs 1 to ", ir::kMaxExperts,
                      " experts; write their number, or give it with --dim");
    }
    if (input.shape.size() != 2 ||
        (input.dtype != ir::DType::kI32 && input.dtype != ir::DType::kI64)) {
      return BadInput(graph_->Where(input.place), "an expert map is i32 or i64 [ranks, local]");
    }
    Map& map = maps_.emplace_back(Map{.input = index, .share = {*experts}});
    TJ_ASSIGN_OR_RETURN(const auto stored, store.Find(input));
    if (stored) {
      map.found = *stored;
    } else {
      TJ_RETURN_IF_ERROR(Deal(map, dims));
    }
    const engine::Tensor& tensor = map.found.tensor;
    const absl::Status fits = dims.Bind(index, tensor.dtype, tensor.shape);
    if (!fits.ok()) return BadInput(fits.message(), "\n  It is ", map.found.origin, ".");
    TJ_ASSIGN_OR_RETURN(const std::vector<int64_t> entries,
                        engine::ReadExpertMap(input.name, tensor, ranks_, *experts));
    const auto row = entries.begin() + rank_ * tensor.shape[1];
    map.share.own.assign(row, row + tensor.shape[1]);
  }
  return absl::OkStatus();
}

absl::Status OwnExperts::Deal(Map& map, const engine::Dims& dims) const {
  const ir::Graph::Input& input = graph_->inputs()[map.input];
  const int64_t experts = map.share.experts;
  const int64_t fewest = ir::CeilDiv(experts, ranks_);
  const int64_t rows = KnownSize(input.shape[0], dims).value_or(ranks_);
  if (rows != ranks_) {
    return BadInput(graph_->Where(input.place), "'", input.name, "' is sized for ", rows,
                    " ranks, but the tool is running on ", ranks_, "; size it for ", ranks_,
                    ", or use 'mpirun -n ", rows, " tilejit run'");
  }
  const int64_t local = KnownSize(input.shape[1], dims).value_or(fewest);
  if (local < fewest || local > ir::kMaxExperts) {
    return BadInput(graph_->Where(input.place), "'", input.name, "' has ", local,
                    " places for each rank; to deal out ", experts, " experts, give it at least ",
                    fewest, " and at most ", ir::kMaxExperts);
  }
  const int bytes = ir::ByteSize(input.dtype);
  map.dealt.assign(ranks_ * local * bytes, -1);
  for (int64_t rank = 0; rank < ranks_; ++rank) {
    const int64_t first = ir::CeilDiv(experts * rank, ranks_);
    for (int64_t expert = first; expert < ir::CeilDiv(experts * (rank + 1), ranks_); ++expert) {
      std::memcpy(&map.dealt[(rank * local + expert - first) * bytes], &expert, bytes);
    }
  }
  map.found = {{input.dtype, {ranks_, local}, map.dealt.data()}, "dealt out in even runs"};
  return absl::OkStatus();
}

absl::StatusOr<std::optional<files::TensorStore::Found>> OwnExperts::Find(files::TensorStore& store,
                                                                          int input) const {
  const ir::Graph::Input& wanted = graph_->inputs()[input];
  if (const auto map = std::ranges::find(maps_, input, &Map::input); map != maps_.end()) {
    return map->found;
  }
  for (const Map& map : maps_) {
    const ir::Dim& local = graph_->inputs()[map.input].shape[1];
    if (wanted.is_weight && local.symbol() && wanted.shape[0] == local) {
      return store.Find(wanted, &map.share);
    }
  }
  return store.Find(wanted);
}

}  // namespace tilejit::cli
