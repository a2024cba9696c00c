// Cuts a split into stages, each of which becomes one tilejit graph. A decoder layer is four: up to
// the writes to its cache, attention, the projection after it, and the experts. Equal layers give
// equal stages, and so share their code.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <string>
#include <unordered_map>
#include <vector>

#include "frontends/ggml/backend/tensors.h"

namespace tilejit::ggml::backend {

struct Stage {
  std::vector<Node> nodes;    // The ops, in order.
  std::vector<Node> results;  // Those whose values must reach their memory.
  std::vector<Node> sources;  // The operands that are in memory already.
  // Equal for stages that differ only in where their tensors lie.
  std::string key;
};

// Some consecutive ops of a split.
struct OpRange {
  int begin;
  int end;
};

class Split {
 public:
  // The tensors of `graph` must outlive this object.
  explicit Split(const ggml_cgraph& graph);

  std::vector<OpRange> Cut();
  void Describe(OpRange range, Stage& stage) const;

 private:
  struct Facts {
    int op = -1;         // The index of the op that computes this root.
    int last_use = -1;   // Of the last op that reads this root, or any view of it.
    int uses = 0;        // Of this very tensor, by other nodes of the split.
    int last_read = -1;  // While cutting: the latest op so far that reads this root, or writes it.
    int last_write = -1;
  };

  struct Op {
    Node node;
    Facts* root;
    Facts* source_roots[GGML_MAX_SRC];
  };

  bool StartsStage(int index, int begin) const;

  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<Node, Facts> facts_{&memory_};
  std::vector<Op> ops_;
  bool cut_short_;
};

}  // namespace tilejit::ggml::backend
