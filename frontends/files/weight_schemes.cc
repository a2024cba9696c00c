#include "frontends/files/weight_schemes.h"

#include <algorithm>

#include "absl/strings/ascii.h"

#include "frontends/files/conversions.h"
#include "frontends/files/json.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

constexpr int64_t kMxGroup = 32;
constexpr int64_t kNvfp4Group = 16;

std::string Quoted(absl::string_view word) { return QuoteJson(word.substr(0, 100)); }

WeightScheme MxScheme(WeightScheme::Part codes, const std::string& scale) {
  return {.codes = std::move(codes),
          .scale = {scale, ir::DType::kE8M0},
          .block_rows = 1,
          .block_values = kMxGroup};
}

WeightScheme Nvfp4Scheme(const std::string& codes, const std::string& tensor_scale) {
  return {.codes = {codes, ir::DType::kE2M1},
          .scale = {"weight_scale", ir::DType::kE4M3},
          .block_rows = 1,
          .block_values = kNvfp4Group,
          .tensor_scale = {{tensor_scale, ir::DType::kF32}}};
}

WeightScheme ByRowScheme(ir::DType codes) {
  return {.codes = {"weight", codes}, .scale = {"weight_scale", ir::DType::kF32}, .block_rows = 1};
}

// Both makers write -1 for whole rows.
int64_t GroupSize(const Settings& settings, const std::string& key) {
  const int64_t size = settings.Has(key) ? settings.Whole(key, -1) : 128;
  return std::max(size, WeightScheme::kWhole);
}

absl::Status ReadStrategy(const Settings& weights, WeightScheme& scheme) {
  const bool has_groups = weights.Gives("group_size") && weights.Whole("group_size", -1) > 0;
  const std::string strategy = weights.WordOr("strategy", has_groups                    ? "group"
                                                          : weights.Gives("group_size") ? "channel"
                                                                                        : "tensor");
  const std::vector<int64_t> block = weights.Wholes("block_structure");
  if (strategy == "channel" || strategy == "group" || strategy == "tensor_group") {
    scheme.block_rows = 1;
    if (strategy != "channel") scheme.block_values = weights.Whole("group_size");
  } else if (strategy == "block" && block.size() == 2 && std::ranges::min(block) > 0) {
    scheme.block_rows = block[0];
    scheme.block_values = block[1];
  } else if (strategy != "tensor") {
    return RefuseQuantization("compressed-tensors' strategy " + Quoted(strategy));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RefuseQuantization(absl::string_view what) {
  return Refused(what, " is not read; use the model in FP8, NVFP4, MXFP4, AWQ or GPTQ, or from ",
                 "compressed-tensors in 4 or 8 bits. For its unquantized weights, ",
                 "'tilejit graph --dtype bf16' gives the layer");
}

absl::StatusOr<WeightScheme> Fp8Scheme(const std::vector<int64_t>& block) {
  WeightScheme scheme = {.codes = {"weight", ir::DType::kE4M3},
                         .scale = {"weight_scale", ir::DType::kF32},
                         .other_scale_name = "weight_scale_inv",
                         .unread = {"input_scale", "activation_scale"}};
  if (block.empty()) return scheme;
  if (block.size() != 2 || std::ranges::min(block) < 1) {
    return BadInput("'weight_block_size' must be the rows and the columns of a block");
  }
  std::swap(scheme.scale.name, scheme.other_scale_name);
  scheme.block_rows = block[0];
  scheme.block_values = block[1];
  return scheme;
}

WeightScheme Fp4ExpertsScheme() {
  return MxScheme({"weight", ir::DType::kE2M1}, "weight_scale_inv");
}

WeightScheme GptOssScheme() {
  WeightScheme scheme = MxScheme({"blocks", ir::DType::kE2M1}, "scales");
  scheme.is_never_transposed = true;
  return scheme;
}

absl::StatusOr<WeightScheme> ModelOptScheme(const Settings& layer) {
  const std::string algorithm = layer.Word("quant_algo");
  WeightScheme scheme;
  if (algorithm == "FP8") {
    scheme = *Fp8Scheme({});
  } else if (algorithm == "FP8_PER_CHANNEL_PER_TOKEN") {
    scheme = ByRowScheme(ir::DType::kE4M3);
  } else if (algorithm == "NVFP4" || algorithm == "W4A16_NVFP4") {
    scheme = Nvfp4Scheme("weight", "weight_scale_2");
    if (layer.Gives("group_size")) scheme.block_values = layer.Whole("group_size");
  } else if (algorithm == "MXFP8") {
    scheme = MxScheme({"weight", ir::DType::kE4M3}, "weight_scale");
    scheme.other_scale_name = "weight_scale_inv";
  } else {
    return RefuseQuantization("ModelOpt's quant_algo " + Quoted(algorithm));
  }
  scheme.unread = {"input_scale"};
  return scheme;
}

absl::StatusOr<WeightScheme> CompressedTensorsScheme(const Settings& group, std::string format) {
  using enum ir::DType;
  format = group.WordOr("format", format);
  const Settings weights = group.Object("weights"), input = group.Object("input_activations");
  const int64_t bits = weights.Gives("num_bits") ? weights.Whole("num_bits") : 8;
  const bool is_integer = weights.WordOr("type", "int") == "int";
  const bool is_unpacked =
      format == "naive-quantized" || format == "int-quantized" || format == "float-quantized";
  WeightScheme scheme = {.scale = {"weight_scale"}};
  WeightScheme::Part zeros = {"weight_zero_point", kI8};
  if (format == "pack-quantized" && is_integer && (bits == 4 || bits == 8)) {
    scheme.codes = {"weight_packed", bits == 4 ? kI4 : kI8, bits == 4 ? "" : "compressed8"};
    zeros.conversion = bits == 4 ? "compressed_zeros" : "compressed8_zeros";
  } else if (is_unpacked && (is_integer ? bits <= 8 : bits == 8)) {
    scheme.codes = {"weight", is_integer ? kI8 : kE4M3};
  } else if (format == "nvfp4-pack-quantized") {
    scheme = Nvfp4Scheme("weight_packed", "weight_global_scale");
    scheme.tensor_scale_divides = true;
  } else if (format == "mxfp4-pack-quantized") {
    scheme = MxScheme({"weight_packed", kE2M1}, "weight_scale");
  } else if (format == "mxfp8-quantized") {
    scheme = MxScheme({"weight", kE4M3}, "weight_scale");
  } else {
    return RefuseQuantization(
        absl::StrCat("compressed-tensors' format ", Quoted(format), " of ", bits, " bits"));
  }
  TJ_RETURN_IF_ERROR(ReadStrategy(weights, scheme));
  if (weights.Has("symmetric") && !weights.Flag("symmetric")) {
    if (!is_integer || scheme.block_rows != 1) {
      return RefuseQuantization("a zero point that is not for the integers of one row");
    }
    scheme.zeros = zeros;
  }
  // The package itself has dropped this order.
  if (const nlohmann::json& order = weights.Object("actorder").tree();
      order == "group" || order == "dynamic" || order == true) {
    return RefuseQuantization("compressed-tensors' actorder \"group\"");
  }
  scheme.int8_activations = is_integer && group.Gives("input_activations") &&
                            input.WordOr("type", "int") == "int" &&
                            (!input.Gives("num_bits") || input.Whole("num_bits") <= 8);
  scheme.unread = {"weight_shape", "input_scale", "input_zero_point", "input_global_scale"};
  return scheme;
}

absl::StatusOr<WeightScheme> GptqScheme(const Settings& settings) {
  const std::string format =
      settings.WordOr(settings.FirstOf({"checkpoint_format", "format"}), "gptq");
  const int64_t bits = settings.Whole("bits");
  if ((format != "gptq" && format != "gptq_v2") || (bits != 4 && bits != 8)) {
    return RefuseQuantization(absl::StrCat("GPTQ of ", bits, " bits, as ", Quoted(format), ","));
  }
  const std::string layout = bits == 4 ? "gptq" : "gptq8";
  const bool symmetric = !settings.Has("sym") || settings.Flag("sym");
  const int64_t group = GroupSize(settings, "group_size");
  return WeightScheme{
      .codes = {"qweight", bits == 4 ? ir::DType::kI4 : ir::DType::kI8, layout},
      .scale = {"scales", ir::DType::kF16, kTransposed},
      .block_rows = 1,
      .block_values = group,
      .zeros = {{"qzeros", ir::DType::kI8, layout + (format == "gptq" ? "_zeros" : "_v2_zeros")}},
      .zeros_are = symmetric ? WeightScheme::Zeros::kSymmetric : WeightScheme::Zeros::kUsed,
      .in_activation_order = settings.Flag("desc_act") && !settings.Flag("static_groups") &&
                             group != WeightScheme::kWhole};
}

absl::StatusOr<WeightScheme> AwqScheme(const Settings& settings) {
  const std::string version =
      absl::AsciiStrToLower(settings.WordOr(settings.FirstOf({"version", "format"}), "gemm"));
  const int64_t bits = settings.Whole(settings.FirstOf({"bits", "w_bit"}));
  if (version != "gemm" || bits != 4) {
    return RefuseQuantization(absl::StrCat("AWQ of ", bits, " bits, as ", Quoted(version), ","));
  }
  return WeightScheme{
      .codes = {"qweight", ir::DType::kI4, "awq"},
      .scale = {"scales", ir::DType::kF16, kTransposed},
      .block_rows = 1,
      .block_values = GroupSize(settings, settings.FirstOf({"group_size", "q_group_size"})),
      .zeros = {{"qzeros", ir::DType::kI8, "awq_zeros"}}};
}

absl::StatusOr<WeightScheme> ModelSlimScheme(const Settings& description,
                                             const std::string& module) {
  const std::string type = description.Word(module + ".weight");
  WeightScheme scheme = ByRowScheme(ir::DType::kI8);
  scheme.int8_activations = true;
  if (type == "W8A8") {
    // Its one scale is the weight's times that of the input.
    scheme.scale.name = "deq_scale";
    scheme.tensor_scale = {"input_scale", ir::DType::kF32};
    scheme.tensor_scale_divides = true;
    scheme.unread = {"input_offset", "quant_bias", "weight_scale", "weight_offset"};
    return scheme;
  }
  if (type != "W8A8_DYNAMIC" && type != "W4A8_DYNAMIC") {
    return RefuseQuantization("msmodelslim's " + Quoted(type));
  }
  if (description.Has(module + ".weight_scale_second")) {
    return RefuseQuantization("msmodelslim's W4A8 with a second scale for each group");
  }
  // Before this version, each 4-bit code took a byte.
  if (type == "W4A8_DYNAMIC" && description.WordOr("version", "") == "1.0.0") {
    scheme.codes = {"weight", ir::DType::kI4, "modelslim"};
  }
  scheme.zeros = {"weight_offset", ir::DType::kF32};
  scheme.zeros_are = WeightScheme::Zeros::kMustBeZero;
  scheme.unread = {"scale_bias"};
  return scheme;
}

}  // namespace tilejit::files
