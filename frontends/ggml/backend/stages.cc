#include "frontends/ggml/backend/stages.h"

#include <algorithm>
#include <limits>

#include "frontends/ggml/backend/abi.h"
#include "frontends/ggml/backend/weights.h"

namespace tilejit::ggml::backend {
namespace {

constexpr int kAfterTheSplit = std::numeric_limits<int>::max();
// Bounds the time to compile a stage, and the depth of the translator's recursion.
constexpr int kMaxStageOps = 256;

template <typename... Fields>
void Append(std::string& key, const Fields&... fields) {
  (key.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
}

}  // namespace

Split::Split(const ggml_cgraph& graph) : cut_short_(IsCutShort(graph)) {
  facts_.reserve(2 * graph.n_nodes);
  ops_.reserve(graph.n_nodes);
  for (int i = 0; i < graph.n_nodes; ++i) {
    Node node = graph.nodes[i];
    const bool computes = !ComputesNothing(node) && IsChosen(node) && !ggml_is_empty(node);
    Op op = {node, computes ? &facts_[RootOf(node)] : nullptr, {}};
    for (int j = 0; j < GGML_MAX_SRC; ++j) {
      Node source = node->src[j];
      if (source == nullptr || source == node) continue;  // A cast is its own second operand.
      Facts& facts = facts_[source];
      ++facts.uses;
      if (!computes) continue;
      op.source_roots[j] = source->view_src ? &facts_[source->view_src] : &facts;
      op.source_roots[j]->last_use = ops_.size();
    }
    if (!computes) continue;
    if (!WritesInPlace(node)) op.root->op = ops_.size();
    ops_.push_back(op);
  }
  for (int i = 0; i < graph.n_nodes; ++i) {
    Node node = graph.nodes[i];
    const int uses = facts_[node].uses;
    if (uses == 0 || uses + (node->src[1] == node) != UseCount(graph, i) || OutlivesGraph(node)) {
      facts_[RootOf(node)].last_use = kAfterTheSplit;
    }
  }
}

bool Split::StartsStage(int index, int begin) const {
  const Op& op = ops_[index];
  // Attention has dynamic sizes of its own, whose classes would multiply its neighbours'.
  const auto attends = [&](int at) { return ops_[at].node->op == GGML_OP_FLASH_ATTN_EXT; };
  if (index - begin == kMaxStageOps || attends(index) || attends(index - 1)) return true;

  // A callback may read the operands of the op that it asked for, as llama-imatrix does.
  if (cut_short_ && index + 1 == std::ssize(ops_)) return true;

  // A graph has values and no memory, so a stage never both writes a tensor and uses it otherwise.
  if (op.root->last_write >= begin || op.root->last_read >= begin) return true;
  for (const Facts* root : op.source_roots) {
    if (root && root->last_write >= begin && root->last_write != root->op) return true;
  }

  // A norm of the only live value starts a block of the residual stream.
  if (op.node->op != GGML_OP_RMS_NORM && op.node->op != GGML_OP_NORM) return false;
  const auto is_live = [&](const Op& earlier) {
    return !WritesInPlace(earlier.node) && earlier.root->last_use >= index;
  };
  return op.source_roots[0]->op >= begin && std::count_if(&ops_[begin], &ops_[index], is_live) == 1;
}

std::vector<OpRange> Split::Cut() {
  std::vector<OpRange> ranges;
  for (int index = 0; index < std::ssize(ops_); ++index) {
    if (index == 0 || StartsStage(index, ranges.back().begin)) ranges.push_back({index, index});
    ++ranges.back().end;
    for (Facts* root : ops_[index].source_roots) {
      if (root) root->last_read = index;
    }
    ops_[index].root->last_write = index;
  }
  return ranges;
}

void Split::Describe(OpRange range, Stage& stage) const {
  stage.nodes.clear();
  stage.results.clear();
  stage.sources.clear();
  stage.key.clear();
  for (int index = range.begin; index < range.end; ++index) {
    const Op& op = ops_[index];
    Node node = op.node;
    const bool stored = WritesInPlace(node) || op.root->last_use >= range.end;
    stage.nodes.push_back(node);
    if (stored) stage.results.push_back(node);
    Append(stage.key, node->op, node->type, node->ne, node->nb, node->op_params, stored);
    for (int j = 0; j < GGML_MAX_SRC; ++j) {
      if (op.source_roots[j] == nullptr) continue;
      Node source = node->src[j];
      Append(stage.key, j, source->type, source->ne, source->nb);
      if (const int maker = op.source_roots[j]->op; maker >= range.begin && maker < index) {
        Append(stage.key, 'v', maker - range.begin, OffsetInRoot(source));
        continue;
      }
      const size_t place = std::ranges::find(stage.sources, source) - stage.sources.begin();
      if (place == stage.sources.size()) stage.sources.push_back(source);
      Append(stage.key, 'm', place, IsWeight(source), source->op == GGML_OP_NONE,
             PackingOf(source));
    }
    Append(stage.key, -1);
  }
}

}  // namespace tilejit::ggml::backend
