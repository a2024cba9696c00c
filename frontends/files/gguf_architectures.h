#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::files {

// The values of the key expert_gating_func.
enum class GgufGating : uint8_t {
  kUnset = 0,
  kSoftmax = 1,
  kSigmoid = 2,
  kSoftmaxOfChosen = 3,
  kSqrtSoftplus = 4,
};

// How llama.cpp runs the mixture-of-experts block of one general.architecture: what its model
// passes to build_moe_ffn, and what it adds to the result.
struct GgufArchitecture {
  enum class Renormalize : uint8_t { kNever, kAlways, kByKey };  // The key is expert_weights_norm.
  enum class Shared : uint8_t { kNone, kPlain, kGated };
  enum class RoutingBias : uint8_t { kNone, kOptional, kRequired };

  absl::string_view name;
  Renormalize renormalize = Renormalize::kAlways;
  Shared shared = Shared::kNone;
  RoutingBias routing_bias = RoutingBias::kNone;
  bool reads_scale = false;   // expert_weights_scale.
  bool reads_gating = false;  // expert_gating_func, which then replaces `gating`.
  GgufGating gating = GgufGating::kSoftmax;
  bool is_gpt_oss = false;  // Each projection has a bias, and the SwiGLU is clamped.
};

// Refuses a name that it does not know.
absl::StatusOr<const GgufArchitecture*> FindGgufArchitecture(absl::string_view name);

}  // namespace tilejit::files
