// tilejit, through its public interface. The variant is "cpu", "cpu packed" or "eigen". With
// the word "baseline" too, the library is another build, which may lack a type.
#include "tilejit/tilejit.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include "benchmarks/native/contender.h"

namespace bench {
namespace {

namespace tj = tilejit;

void Check(const tj::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

// The library names a type when it prints a graph. Its codes run from 1 without a gap.
std::optional<tj::DType> FindType(const std::string& name) {
  for (tilejit_dtype code = 1;; ++code) {
    tj::Graph graph;
    graph.weight("w", tj::DType{code}, {256, 256});
    const std::string text = graph.text();
    if (text.empty()) return std::nullopt;
    if (text.find(" " + name + "[") != std::string::npos) return tj::DType{code};
  }
}

tj::Tensor View(const Array& array, int64_t copy) {
  return {array.Copy(copy),
          FindType(array.type).value(),
          {array.shape, static_cast<size_t>(array.rank)}};
}

// The pinned threads that every peer runs on.
void RunOnOpenMp(void*, int32_t count, tilejit_job job, void* state) {
#pragma omp parallel for schedule(static, 1)
  for (int32_t i = 0; i < count; ++i) job(state, i);
}

class Tilejit final : public Contender {
 public:
  explicit Tilejit(const Layer& layer)
      : weights_(layer.weights),
        packs_(layer.Has("packed")),
        function_(tj::Engine({.target = layer.Has("eigen") ? "eigen" : "cpu",
                              .fallback = false,
                              .threads = 1,
                              .disk_cache = false,
                              .cpu_isa = kHeldToAvx2 ? "avx2" : nullptr}),
                  tj::Graph(layer.graph)) {
    Check(function_.status());
    pool_.run = RunOnOpenMp;
  }

  void Prepare(const Arrays& batch, int threads) override {
    const Array* const rotated = batch.Find("k") ? batch.Find("k") : weights_.Find("up");
    inputs_.assign(rotated ? rotated->copies : 1, {});
    for (size_t copy = 0; copy < inputs_.size(); ++copy) {
      for (size_t i = 0; const char* name = function_.input_name(i); ++i) {
        inputs_[copy].push_back(View(batch.Find(name) ? batch[name] : weights_[name], copy));
      }
    }
    if (packs_) UsePackedWeights();
    outputs_.clear();
    for (size_t i = 0; const char* name = function_.output_name(i); ++i) {
      outputs_.push_back(View(batch[name], 0));
    }
    pool_.threads = threads;
    context_ = {};
    context_.pool = threads > 1 ? &pool_ : nullptr;
    size_t bytes = 0;
    Check(function_.prepare(inputs_[0], outputs_, context_, &bytes));
    workspace_.assign(bytes, {});
    context_.workspace = workspace_.data();
    context_.workspace_bytes = bytes;
  }

  void Run(int64_t copy) override { Check(function_(inputs_[copy], outputs_, context_)); }
  int64_t WorkspaceBytes() const override { return workspace_.size(); }

 private:
  // The others read the same weights, so these are copies, which are made once.
  void UsePackedWeights() {
    std::vector<uint64_t> packings(inputs_[0].size());
    Check(function_.packing(inputs_[0], packings.data()));
    if (std::ranges::all_of(packings, std::logical_not())) throw Declined();
    for (size_t i = 0; i < packings.size(); ++i) {
      if (packings[i] == 0) continue;
      Array array = weights_[function_.input_name(i)];
      const auto [memory, is_new] =
          packed_.try_emplace(i, array.copies * array.copy_bytes / sizeof(CacheLine) + 1);
      array.data = memory->second[0].bytes;
      for (size_t copy = 0; copy < inputs_.size(); ++copy) {
        const tj::Tensor packed = View(array, copy).packed(packings[i]);
        if (is_new) Check(tj::repack(inputs_[copy][i], packed));
        inputs_[copy][i] = packed;
      }
    }
  }

  const Arrays weights_;
  const bool packs_;
  std::map<size_t, std::vector<CacheLine>> packed_;  // By input.
  const tj::Function function_;
  tj::Pool pool_;
  tj::Context context_;
  std::vector<std::vector<tj::Tensor>> inputs_;  // For each copy of the weights.
  std::vector<tj::Tensor> outputs_;
  std::vector<std::byte> workspace_;
};

}  // namespace

std::unique_ptr<Contender> MakeContender(const Layer& layer) {
  const Array* const matrix = layer.weights.Find("up");
  if (layer.Has("baseline") && matrix && !FindType(matrix->type)) throw Declined();
  return std::make_unique<Tilejit>(layer);
}

std::string Version() { return tilejit_version(); }

}  // namespace bench
