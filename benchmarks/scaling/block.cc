#include "benchmarks/scaling/block.h"

#include <sys/mman.h>

#include <cmath>
#include <fstream>
#include <map>
#include <sstream>

#include "absl/strings/str_replace.h"

#include "engine/call/packing.h"
#include "frontends/cli/random.h"
#include "frontends/text/parse.h"
#include "ir/support/status.h"

namespace tilejit::scaling {
namespace {

constexpr int kLayers = 8;
enum Input : uint8_t { kX, kKeyCache, kValueCache };

std::string WithWeightsOf(ir::DType dtype, const std::string& text) {
  if (!IsQuantized(dtype)) return text;
  return absl::StrReplaceAll(text,
                             {{"_proj:    bf16", absl::StrCat("_proj: ", Name(dtype))},
                              {"bf16[128, inner", absl::StrCat(Name(dtype), "[128, inner")},
                              {"bf16[128, hidden, ", absl::StrCat(Name(dtype), "[128, hidden, ")},
                              {"_proj)", "_proj, quantize_x=true)"},
                              {"groups=groups", "groups=groups, quantize_x=true"}});
}

// Of the largest call, with no data.
std::vector<engine::Tensor> InputsOf(const ir::Graph& graph) {
  const std::map<std::string, int64_t> sizes = {{"tokens", Block::kMostTokens},
                                                {"keys", Block::kMostKeys},
                                                {"hidden", 2048},
                                                {"heads", 32},
                                                {"inner", 768}};
  std::vector<int64_t> dims;
  for (const std::string& name : graph.dim_names()) dims.push_back(sizes.at(name));
  std::vector<engine::Tensor> tensors;
  for (const auto& input : graph.inputs()) {
    tensors.push_back({input.dtype, engine::Evaluate(input.shape, dims)});
  }
  return tensors;
}

int64_t ValueCount(const engine::Tensor& tensor) {
  int64_t count = 1;
  for (const int64_t size : tensor.shape) count *= size;
  return count;
}

}  // namespace

absl::StatusOr<Block> Block::Make(const std::string& examples, const Weights& weights) {
  const std::string path = examples + "/qwen3_block.tj";
  std::ostringstream text;
  if (!(text << std::ifstream(path).rdbuf())) return BadInput("cannot read ", path);
  Block block;
  TJ_ASSIGN_OR_RETURN(block.graph_,
                      text::ParseGraph(WithWeightsOf(weights.dtype, text.str()), path));
  const Tensors inputs = InputsOf(block.graph_);
  TJ_ASSIGN_OR_RETURN(const engine::Engine engine, engine::Engine::Create({.threads = 1}));
  TJ_ASSIGN_OR_RETURN(const auto function, block.MakeFunction(engine));
  TJ_ASSIGN_OR_RETURN(std::vector<ir::Packing> packings, function->Packings(inputs));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!weights.packed || block.graph_.inputs()[i].name == "router") packings[i] = {};
  }
  while (block.layers_.size() < kLayers) TJ_RETURN_IF_ERROR(block.AddLayer(packings, inputs));
  block.y_ = inputs[kX];
  TJ_ASSIGN_OR_RETURN(block.y_.data, block.Allocate(block.y_));
  return block;
}

absl::StatusOr<std::unique_ptr<engine::Function>> Block::MakeFunction(
    const engine::Engine& engine) const {
  return engine.MakeFunction(graph_);
}

absl::Status Block::Call(engine::Function& function, int64_t tokens, int64_t keys, TaskPool& pool) {
  Tensors& inputs = layers_[tokens == 1 ? calls_++ % kLayers : 0];
  y_.shape[0] = inputs[kX].shape[0] = tokens;
  inputs[kKeyCache].shape[0] = inputs[kValueCache].shape[0] = keys;
  return function.Run(inputs, {y_, inputs[kKeyCache], inputs[kValueCache]}, {.pool = &pool});
}

absl::Status Block::AddLayer(const std::vector<ir::Packing>& packings, Tensors tensors) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    engine::Tensor& tensor = tensors[i];
    const auto& input = graph_.inputs()[i];
    const bool is_matrix = i > kValueCache && tensor.shape.size() > 1;
    if (is_matrix && tensor.shape.size() == 3 && !layers_.empty()) {
      tensor = layers_[0][i];
      continue;
    }
    TJ_ASSIGN_OR_RETURN(char* const data, Allocate(tensor));
    const double bound = is_matrix ? 1 / std::sqrt(tensor.shape.back()) : 1;
    cli::RandomSource(layers_.size(), input.name, {-bound, bound})
        .Fill(tensor.dtype, ValueCount(tensor), data);
    tensor.data = data;
    const engine::Tensor unpacked = tensor;
    tensor.packing = packings[i];
    if (tensor.packing) TJ_RETURN_IF_ERROR(engine::Repack(unpacked, tensor));
  }
  layers_.push_back(std::move(tensors));
  return absl::OkStatus();
}

absl::StatusOr<char*> Block::Allocate(const engine::Tensor& tensor) {
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t bytes = ir::RoundUp(
      ValueCount(tensor) / BlockValues(tensor.dtype) * ByteSize(tensor.dtype), kHugePage);
  char* data = static_cast<char*>(std::aligned_alloc(kHugePage, bytes));
  if (data == nullptr) return absl::ResourceExhaustedError("out of memory");
  memory_.emplace_back(data, &std::free);
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

}  // namespace tilejit::scaling
