#pragma once

#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "engine/engine.h"

namespace tilejit::scaling {

// How the projections and the experts are stored. The norms and the router are plain bf16.
struct Weights {
  const char* name;
  ir::DType dtype;  // A quantized type is multiplied with `quantize_x`.
  bool packed;
};

// The decoder block of examples/qwen3_block.tj at the sizes of Qwen3-30B-A3B, with random tensors.
class Block {
 public:
  static absl::StatusOr<Block> Make(const std::string& examples, const Weights& weights);

  absl::StatusOr<std::unique_ptr<engine::Function>> MakeFunction(
      const engine::Engine& engine) const;

  // Single tokens visit several layers in turn, so that weights and caches come from memory. A
  // prompt reads far more than any cache holds, and keeps to one layer and so to one routing.
  absl::Status Call(engine::Function& function, int64_t tokens, int64_t keys, TaskPool& pool);

  static constexpr int64_t kMostTokens = 512;
  static constexpr int64_t kMostKeys = 4096;

 private:
  using Tensors = std::vector<engine::Tensor>;

  absl::Status AddLayer(const std::vector<ir::Packing>& packings, Tensors tensors);
  absl::StatusOr<char*> Allocate(const engine::Tensor& tensor);

  ir::Graph graph_;
  std::vector<std::unique_ptr<char, decltype(&std::free)>> memory_;
  std::vector<Tensors> layers_;  // The inputs of each. They share the experts.
  engine::Tensor y_;
  int64_t calls_ = 0;
};

}  // namespace tilejit::scaling
