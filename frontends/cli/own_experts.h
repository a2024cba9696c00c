#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "engine/call/dims.h"
#include "engine/tensor.h"
#include "frontends/files/tensor_store.h"
#include "ir/graph/graph.h"

namespace tilejit::cli {

// Which experts a rank reads from the files, by the maps of a graph that must outlive it.
class OwnExperts {
 public:
  OwnExperts(const ir::Graph& graph, int rank, int ranks)
      : graph_(&graph), rank_(rank), ranks_(ranks) {}

  // Finds each map in `store`. One that is not there deals out the experts in even runs.
  absl::Status ReadMaps(files::TensorStore& store, engine::Dims& dims);
  // Like TensorStore::Find, but a weight whose first dimension has the name of a map's second holds
  // only this rank's experts.
  absl::StatusOr<std::optional<files::TensorStore::Found>> Find(files::TensorStore& store,
                                                                int input) const;

 private:
  struct Map {
    int input;
    files::TensorStore::Found found;
    files::TensorStore::Share share;
    std::vector<char> dealt;  // The tensor's memory, if no file gave it.
  };

  absl::Status Deal(Map& map, const engine::Dims& dims) const;

  const ir::Graph* graph_;
  int rank_;
  int ranks_;
  std::deque<Map> maps_;
};

}  // namespace tilejit::cli
