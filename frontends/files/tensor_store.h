#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "engine/tensor.h"
#include "frontends/files/conversions.h"
#include "frontends/files/stored_tensor.h"
#include "ir/graph/graph.h"

namespace tilejit::files {

// The name of one expert's tensor, from a `from` that may have "{e}" in it.
std::string ExpertName(absl::string_view pattern, int64_t expert);
// Whether a stored tensor of this name is the input, or one of its experts.
bool NameMatches(absl::string_view name, const ir::Graph::Input& input);

// The tensors of any number of files, by name. What it hands out is valid while it lives.
class TensorStore {
 public:
  struct Found {
    engine::Tensor tensor;
    std::string origin;  // "'w' in model.safetensors".
  };

  // Some of a layer's experts, in the order wanted. The data for a -1 is any expert's.
  struct Share {
    int64_t experts;
    std::vector<int64_t> own;
  };

  // Adds a safetensors or GGUF file, a checkpoint's folder or index, or a .npy file, whose tensor
  // takes the file's name. An index's shards are opened only when needed, so the others may be
  // absent. Returns the names of the tensors that it brought.
  absl::StatusOr<std::vector<absl::string_view>> Add(const std::string& path);
  // Adds one tensor as `name`: the file's only one, or its one of that name. It hides any tensor
  // that Add brings under the name.
  absl::Status AddAs(const std::string& name, const std::string& path);

  // The tensor with the input's own name, or else that of its `from`; nullopt if there is neither.
  // A `from` with "{e}" gives a sliced tensor. Integers that hold the codes of the input's type
  // take that type, and a `from` may name a conversion. With a `share`, a tensor of all the experts
  // is cut down to those, and no other expert's shard is opened.
  absl::StatusOr<std::optional<Found>> Find(const ir::Graph::Input& input,
                                            const Share* share = nullptr);

  std::vector<absl::string_view> Names() const;
  bool Has(const std::string& name) const;
  bool HasNameStartingWith(const std::string& prefix) const;
  // False too if an index lists the tensor in a shard that cannot be opened.
  bool IsReadable(const std::string& name);
  // Whether a folder or an index was added, which should hold all of a model's tensors.
  bool holds_checkpoint() const { return holds_checkpoint_; }

 private:
  absl::StatusOr<const StoredTensors*> Open(const std::string& path);
  absl::StatusOr<std::optional<Found>> FindAsStored(const ir::Graph::Input& input,
                                                    const Share* share);
  absl::StatusOr<Found> Get(const std::string& name, size_t declared_rank);
  absl::StatusOr<Found> GetConverted(const ConvertedName& name);
  absl::StatusOr<std::optional<Found>> GetPerExpert(const ir::Graph::Input& input,
                                                    const Share* share);
  void KeepShare(const Share& share, Found& stacked);

  struct Location {
    std::string path;
    std::string name;
  };
  absl::StatusOr<Location> Locate(const std::string& name) const;

  std::map<std::string, StoredTensors> open_files_;        // By path.
  std::map<std::string, std::vector<std::string>> paths_;  // By tensor name.
  std::map<std::string, Location> renamed_;
  std::deque<std::vector<const void*>> pointer_tables_;
  std::deque<std::vector<char>> converted_;
  bool holds_checkpoint_ = false;
};

}  // namespace tilejit::files
