#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "backends/peers.h"
#include "engine/call/dims.h"
#include "engine/function.h"
#include "engine/tensor.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/host_tensors.h"
#include "frontends/cli/own_experts.h"
#include "frontends/cli/random.h"
#include "frontends/files/tensor_store.h"
#include "ir/graph/graph.h"

namespace tilejit::cli {

// An argument of --in: PATH, or NAME=PATH.
struct InputFile {
  std::optional<std::string> name;
  std::string path;
};
InputFile SplitInput(const std::string& argument);

// A tensor for each input of a graph: from the files of --in, or else from the model that the
// graph was read from, or else, given a seed, random.
class Inputs {
 public:
  // The graph must outlive the result. With `peers`, only this rank's experts are read.
  static absl::StatusOr<Inputs> Load(const ir::Graph& graph, const Arguments& arguments,
                                     const Peers* peers = nullptr);
  // The two steps of Load, for a caller that may want few of the random tensors.
  static absl::StatusOr<Inputs> Find(const ir::Graph& graph, const Arguments& arguments,
                                     const Peers* peers = nullptr);
  absl::Status DrawMissing(uint64_t seed, const std::vector<bool>& wanted);

  const engine::Dims& dims() const { return dims_; }
  absl::Span<const engine::Tensor> tensors() const { return tensors_; }
  // The same, until PackFor.
  absl::Span<const engine::Tensor> packed() const { return packed_.empty() ? tensors_ : packed_; }
  // "random", or the tensor's name and file.
  const std::string& origin(int input) const { return origins_[input]; }

  // Makes a packed copy of each dense weight that the function's target runs faster so.
  absl::Status PackFor(engine::Function& function);

  // Gives new values to the random tensors that are not weights.
  void Redraw();

 private:
  Inputs(const ir::Graph& graph, engine::Dims dims, const Peers* peers);

  // Returns whether the file holds any input of the graph.
  absl::StatusOr<bool> AddFile(const std::string& argument);
  absl::Status FindStored(bool can_draw);
  absl::StatusOr<std::optional<files::TensorStore::Found>> FindInModel(int input, bool can_draw);
  absl::Status NotGiven(const ir::Graph::Input& input) const;
  absl::Status GivesNothing(const std::string& argument) const;
  void Draw(int index);

  const ir::Graph* graph_;
  engine::Dims dims_;
  std::vector<engine::Tensor> tensors_;
  std::vector<std::string> origins_;
  files::TensorStore store_;
  files::TensorStore model_;
  OwnExperts own_experts_;

  // Each has one entry per input that no file gave.
  std::vector<int> missing_;
  std::vector<RandomSource> sources_;
  HostTensors random_;

  std::vector<engine::Tensor> packed_;
  std::vector<HostTensors> packed_copies_;
};

}  // namespace tilejit::cli
