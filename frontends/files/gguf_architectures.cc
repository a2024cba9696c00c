#include "frontends/files/gguf_architectures.h"

#include <algorithm>

#include "absl/strings/str_join.h"

#include "frontends/files/json.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

using Renormalize = GgufArchitecture::Renormalize;
using Shared = GgufArchitecture::Shared;
using RoutingBias = GgufArchitecture::RoutingBias;

// The file's keys give every rule of the routing. `gating` is for a file that names none.
constexpr GgufArchitecture LikeDeepSeekV3(absl::string_view name, GgufGating gating,
                                          RoutingBias bias = RoutingBias::kOptional,
                                          Renormalize renormalize = Renormalize::kByKey) {
  return {.name = name,
          .renormalize = renormalize,
          .shared = Shared::kPlain,
          .routing_bias = bias,
          .reads_scale = true,
          .reads_gating = true,
          .gating = gating};
}

constexpr GgufArchitecture LikeMiniMax(absl::string_view name) {
  return {.name = name,
          .routing_bias = RoutingBias::kRequired,
          .reads_gating = true,
          .gating = GgufGating::kUnset};
}

constexpr GgufArchitecture kGgufArchitectures[] = {
    {.name = "bailingmoe",
     .renormalize = Renormalize::kByKey,
     .shared = Shared::kPlain,
     .reads_scale = true},
    LikeDeepSeekV3("bailingmoe2", GgufGating::kUnset),
    {.name = "deepseek",
     .renormalize = Renormalize::kNever,
     .shared = Shared::kPlain,
     .reads_scale = true},
    LikeDeepSeekV3("deepseek2", GgufGating::kSoftmax),
    LikeDeepSeekV3("deepseek32", GgufGating::kUnset),
    LikeDeepSeekV3("dots1", GgufGating::kUnset),
    {.name = "ernie4_5-moe", .shared = Shared::kPlain, .routing_bias = RoutingBias::kOptional},
    LikeDeepSeekV3("glm-dsa", GgufGating::kSigmoid),
    LikeDeepSeekV3("glm4moe", GgufGating::kSigmoid, RoutingBias::kRequired),
    {.name = "gpt-oss",
     .renormalize = Renormalize::kNever,
     .gating = GgufGating::kSoftmaxOfChosen,
     .is_gpt_oss = true},
    {.name = "granitehybrid", .shared = Shared::kPlain},
    {.name = "granitemoe", .shared = Shared::kPlain},
    {.name = "hunyuan-moe", .shared = Shared::kPlain},
    LikeDeepSeekV3("kimi-linear", GgufGating::kUnset, RoutingBias::kRequired, Renormalize::kAlways),
    LikeMiniMax("lfm2moe"),
    {.name = "llama"},
    LikeMiniMax("minimax-m2"),
    LikeDeepSeekV3("mistral4", GgufGating::kSoftmax),
    {.name = "olmoe", .renormalize = Renormalize::kNever},
    {.name = "qwen2moe", .renormalize = Renormalize::kNever, .shared = Shared::kGated},
    {.name = "qwen35moe", .shared = Shared::kGated},
    {.name = "qwen3moe"},
    {.name = "qwen3next", .shared = Shared::kGated},
    {.name = "qwen3vlmoe"},
};

}  // namespace

absl::StatusOr<const GgufArchitecture*> FindGgufArchitecture(absl::string_view name) {
  const auto* found = std::ranges::find(kGgufArchitectures, name, &GgufArchitecture::name);
  if (found != std::end(kGgufArchitectures)) return found;
  const auto append = [](std::string* out, const GgufArchitecture& it) {
    absl::StrAppend(out, it.name);
  };
  return Refused("the architecture ", QuoteJson(name), " is not one of ",
                 absl::StrJoin(kGgufArchitectures, ", ", append),
                 "; write its graph by hand, and give this file with --in");
}

}  // namespace tilejit::files
