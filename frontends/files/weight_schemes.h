#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "frontends/files/settings.h"
#include "ir/types/dtype.h"

// How each maker's checkpoints store one quantized matrix. A variant that is not read is refused by
// name.
namespace tilejit::files {

struct WeightScheme {
  // One of the module's tensors.
  struct Part {
    std::string name;
    std::optional<ir::DType> dtype;  // Once converted. The default is the model's.
    std::string conversion;          // See conversions.h.
    bool operator==(const Part&) const = default;
  };
  enum class Zeros : uint8_t {
    kUsed,
    kSymmetric,  // They are used only if they vary: some tools store a placeholder.
    kMustBeZero,
  };
  static constexpr int64_t kWhole = 0;

  Part codes;
  Part scale;
  std::string other_scale_name;  // As other tools save it.
  int64_t block_rows = kWhole;   // The rows and the columns that share a scale.
  int64_t block_values = kWhole;
  std::optional<Part> zeros;
  Zeros zeros_are = Zeros::kUsed;
  std::optional<Part> tensor_scale;
  bool tensor_scale_divides = false;
  bool in_activation_order = false;  // Its g_idx scatters the columns of a group.
  bool is_never_transposed = false;  // It is [N, K], even where the model's floats are [K, N].
  bool int8_activations = false;
  // Tensors that the weight's values do not need, such as the static scales of activations.
  std::vector<std::string> unread;

  bool operator==(const WeightScheme&) const = default;
};

// Refuses the quantization that `what` names, with the way round it.
absl::Status RefuseQuantization(absl::string_view what);

// `block` is empty for one scale for the whole tensor.
absl::StatusOr<WeightScheme> Fp8Scheme(const std::vector<int64_t>& block);
// MXFP4, as DeepSeek-V4's experts are stored among its FP8 weights.
WeightScheme Fp4ExpertsScheme();
WeightScheme GptOssScheme();
// `layer` has quant_algo.
absl::StatusOr<WeightScheme> ModelOptScheme(const Settings& layer);
// `group` is one of config_groups, and `format` that of the whole checkpoint.
absl::StatusOr<WeightScheme> CompressedTensorsScheme(const Settings& group, std::string format);
absl::StatusOr<WeightScheme> GptqScheme(const Settings& settings);
absl::StatusOr<WeightScheme> AwqScheme(const Settings& settings);
// `description` has an entry for each tensor of the module.
absl::StatusOr<WeightScheme> ModelSlimScheme(const Settings& description,
                                             const std::string& module);

}  // namespace tilejit::files
