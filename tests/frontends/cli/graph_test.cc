// The Python tests compare these graphs' results with those of transformers.

#include <filesystem>
#include <tuple>

#include "absl/strings/str_cat.h"

#include "tests/frontends/cli/tool_test.h"

namespace tilejit::test {
namespace {

class GraphCommand : public ToolTest {
 protected:
  // `settings` come last, and so replace others.
  void WriteConfig(const std::string& settings = "") {
    Write("config.json",
          absl::StrCat(R"({"model_type": "qwen3_moe", "hidden_size": 64, "intermediate_size": 999,
                           "moe_intermediate_size": 32, "num_experts": 4, "num_experts_per_tok": 2,
                           "num_hidden_layers": 6, "mlp_only_layers": [1], "decoder_sparse_step": 2,
                           "torch_dtype": "float16", "quantization_config": null)",
                       settings.empty() ? "" : ", ", settings, "}"));
  }
};

TEST_F(GraphCommand, WritesTheFirstLayerThatHasExperts) {
  WriteConfig();
  EXPECT_THAT(Tool("graph config.json"),
              Prints(R"(up: f16[4, 32, 64] from "model.layers.3.mlp.experts.{e}.up_proj.weight")"));
  EXPECT_THAT(Tool("graph . --layer 5 --dtype float32 --out layer.tj"), Prints(""));
  EXPECT_THAT(Tool("compile layer.tj --emit graph"),
              Prints(R"(f32[4, 64] from "model.layers.5.mlp.gate.weight")"));
}

TEST_F(GraphCommand, OtherCommandsTakeAModelForAGraph) {
  WriteConfig();
  EXPECT_EQ(Json("bench . --dim tokens=3 --calls 1 --json")["target"], "\"cpu\"");
  EXPECT_THAT(Tool("compile config.json --target a2a3 --emit pto"), Prints("TMATMUL"));
  EXPECT_THAT(Tool("warm config.json --dim tokens=1"), Prints("ready"));
}

TEST_F(GraphCommand, AFolderGivesTheWeightsOfTheChosenLayer) {
  WriteConfig(R"("hidden_size": 1, "moe_intermediate_size": 1, "num_experts": 1,
                 "num_experts_per_tok": 1, "hidden_act": "linear")");
  std::vector<Sample> weights;
  for (const int layer : {3, 5}) {
    for (const char* name :
         {"gate", "experts.0.gate_proj", "experts.0.up_proj", "experts.0.down_proj"}) {
      weights.push_back({absl::StrCat("model.layers.", layer, ".mlp.", name, ".weight"), "F32",
                         "[1, 1]", Floats({static_cast<float>(layer)})});
    }
  }
  Write("model.safetensors", Safetensors(weights));
  Write("x.npy", Npy("<f4", "(1, 1)", Floats({2})));
  ASSERT_THAT(Tool("run . --in x.npy --out y"), Prints(""));
  EXPECT_THAT(Values("y", "y"), ::testing::ElementsAre(2 * 2 * 3 * 3 * 3));
  ASSERT_THAT(Tool("run . --layer 5 --in x.npy --random 1 --out y"), Prints(""));
  EXPECT_THAT(Values("y", "y"), ::testing::ElementsAre(2 * 2 * 5 * 5 * 5));
}

TEST_F(GraphCommand, AShardThatIsNotDownloadedIsNamedOrDrawn) {
  WriteConfig(R"("num_experts": 1, "num_experts_per_tok": 1)");
  std::string index = R"({"weight_map": {"model.layers.3.mlp.gate.weight": "absent")";
  for (const char* name : {"gate", "up", "down"}) {
    absl::StrAppend(&index, R"(, "model.layers.3.mlp.experts.0.)", name,
                    R"(_proj.weight": "absent")");
  }
  Write("model.safetensors.index.json", index + "}}");
  EXPECT_THAT(Tool("run . --dim tokens=1"), Exits(2, "absent"));
  EXPECT_THAT(Tool("run . --dim tokens=1 --random 1"), Prints("random"));
}

TEST_F(GraphCommand, ReadsNumbersAsPythonWritesThem) {
  WriteConfig(R"("limit": [0.0, Infinity, -Infinity], "loss": NaN, "note": "\"NaN\\")");
  EXPECT_THAT(Tool("graph ."), Prints("output y"));
  WriteConfig(R"("hidden_act": "\" Infinity")");
  EXPECT_THAT(Tool("graph ."), Exits(3, R"("\" Infinity" has no op)"));
}

TEST_F(GraphCommand, ReadsOrRefusesAQuantizationThatIsDeclaredBesideTheConfig) {
  WriteConfig(R"("num_experts": 1, "num_experts_per_tok": 1)");
  const std::string slim = R"({"model.layers.3.mlp.experts.0.up_proj.weight": )";
  const std::tuple<std::string, std::string, std::string> read[] = {
      {"hf_quant_config.json", R"({"quantization": {"quant_algo": "NVFP4"}})", "up: e2m1["},
      {"quant_model_description_w8a8.json", slim + R"("W8A8_DYNAMIC"})", "up: i8["},
      {"quantize_config.json", R"({"bits": 4})", R"(from "gptq:model.layers.3)"},
      {"quant_config.json", R"({"w_bit": 4})", R"(from "awq:model.layers.3)"},
  };
  for (const auto& [file, json, weight] : read) {
    Write(file, json);
    EXPECT_THAT(Tool("graph config.json"), Prints(weight));
    EXPECT_THAT(Tool("run . --dim tokens=1 --random 1"), Prints("random"));
    EXPECT_THAT(Tool("graph . --dtype bf16"), Prints("up: bf16["));
    std::filesystem::remove(Path(file));
  }
  const std::tuple<std::string, std::string, std::string> refused[] = {
      {"hf_quant_config.json", R"({"quantization": {"quant_algo": "W4A8_AWQ"}})", "W4A8_AWQ"},
      {"quant_model_description.json", R"({"model_quant_type": "W8A8"})", "no expert's weight"},
      {"quant_model_description.json", slim + R"("W4A4_DYNAMIC"})", "W4A4_DYNAMIC"},
      {"quant_model_description.json",
       slim + R"("W4A8_DYNAMIC", "model.layers.3.mlp.experts.0.up_proj.weight_scale_second": "x"})",
       "a second scale"},
      {"quantize_config.json", R"({"bits": 3})", "GPTQ of 3 bits"},
      {"quant_config.json", R"({"w_bit": 4, "version": "GEMV"})", "gemv"},
  };
  for (const auto& [file, json, variant] : refused) {
    Write(file, json);
    for (const char* command : {"graph .", "graph config.json", "bench . --dim tokens=1"}) {
      EXPECT_THAT(Tool(command), Exits(3, variant)) << command;
    }
    EXPECT_THAT(Tool("graph . --dtype bf16"), Prints("up: bf16["));
    std::filesystem::remove(Path(file));
  }
  Write("hf_quant_config.json",
        R"({"quantization": {"quant_algo": null, "kv_cache_quant_algo": "FP8"}})");
  EXPECT_THAT(Tool("graph ."), Prints("up: f16["));
}

TEST_F(GraphCommand, WithNoWeightsTheConfigSaysWhatIsQuantized) {
  WriteConfig(R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [32, 32],
      "modules_to_not_convert": ["gate", "model.layers.*.self_attn", "model.layers.5.mlp"]})");
  Write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(Tool("graph . --layer 3"), Prints("weight gate: e4m3["));
  EXPECT_THAT(Tool("graph . --layer 5"), Prints("weight gate: f16["));
}

TEST_F(GraphCommand, NoPatternOfModulesTakesLong) {
  WriteConfig(R"("quantization_config": {"quant_method": "gptq", "bits": 4,
                                         "dynamic": {"-:(.*)*(.*)*(.*)*!": {}}})");
  EXPECT_THAT(Tool("graph ."), Prints("up: i4["));
  WriteConfig(absl::StrCat(R"("quantization_config": {"quant_method": "gptq", "bits": 4,
                                                      "dynamic": {"-:)",
                           std::string(1001, 'a'), "\": {}}}"));
  EXPECT_THAT(Tool("graph ."), Exits(2, "the pattern"));
}

TEST_F(GraphCommand, RefusesVariantsOfCompressedTensorsByName) {
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {R"("strategy": "channel", "actorder": "group")", "", "actorder"},
      {R"("strategy": "attn_head")", "", "attn_head"},
      {R"("strategy": "tensor", "symmetric": false)", "", "a zero point"},
      {R"("strategy": "channel")", R"(, "sparsity_config": {"format": "sparse-24-bitmask"})",
       "spars"},
  };
  for (const auto& [weights, more, cause] : cases) {
    WriteConfig(absl::StrCat(
        R"("quantization_config": {"quant_method": "compressed-tensors", "format": "pack-quantized",
           "config_groups": {"all": {"targets": ["Linear"], "weights": {"num_bits": 4, )",
        weights, "}}}", more, "}"));
    EXPECT_THAT(Tool("graph ."), Exits(3, cause));
  }
}

TEST_F(GraphCommand, NamesWhatIsWrong) {
  const std::tuple<std::string, int, std::string> cases[] = {
      {R"("model_type": "llama")", 3, R"("llama" is not one of deepseek_v2)"},
      {R"("model_type": null)", 2, "does not give 'model_type'"},
      {R"("hidden_size": "64")", 2, "'hidden_size' must be a whole number from 1"},
      {R"("num_experts": -4)", 2, "'num_experts' must be a whole number from 1"},
      {R"("decoder_sparse_step": 0)", 2, "'decoder_sparse_step' must be"},
      {R"("mlp_only_layers": [1, 3, 5])", 2, "no layer from 0 on has experts"},
      {R"("num_experts_per_tok": 5)", 2, "route"},
      {R"("hidden_act": "a\nb")", 3, R"("a\nb" has no op)"},
      {R"("torch_dtype": "int8")", 3, "--dtype"},
      {R"("quantization_config": {"quant_method": "hqq"})", 3, R"("hqq" is not read)"},
      {R"("quantization_config": {"quant_method": "awq"})", 2, "does not give 'bits'"},
      {R"("quantization_config": {"quant_method": "compressed-tensors", "ignore": ["re:("]})", 2,
       R"(the pattern "(" cannot be read)"},
      {R"("quantization_config": {"quant_method": "compressed-tensors",
                                  "transform_config": {"config_groups": 1}})",
       3, "rotates activations"},
      {R"("quantization_config": {"quant_algo": "MIXED_PRECISION", "quantized_layers": {
          "model.layers.3.mlp.experts.1": {"quant_algo": "FP8"}}})",
       3, "is not quantized as expert 0 is"},
      {R"("quantization_config": {"quant_algo": "MIXED_PRECISION"})", 2, "'quantized_layers'"},
      {R"("model_type": "qwen3_5_moe")", 2, "does not give 'text_config'"},
      {R"("quantization_config": 7)", 3, "--dtype bf16"},
      {R"("quantization_config": {"quant_algo": "NVFP4_SVD"})", 3, R"("NVFP4_SVD" is not)"},
      {R"("quantization": {"bits": 4})", 3, "the quantization in 'quantization'"},
      {R"("per_layer_config": {"3": {"num_experts_per_tok": 1}})", 3, "'per_layer_config'"},
      {R"("moe_intermediate_size": null)", 2, "does not give 'moe_intermediate_size'"},
      {R"("model_type": "deepseek_v2", "topk_method": "best")", 2, "one of greedy, "},
      {"oops", 2, "not valid JSON"},
  };
  for (const auto& [settings, status, message] : cases) {
    WriteConfig(settings);
    EXPECT_THAT(Tool("graph config.json"), Exits(status, message)) << settings;
  }
  WriteConfig();
  EXPECT_THAT(Tool("graph . --layer 4"), Exits(2, "the next that has is 5"));
  EXPECT_THAT(Tool("graph . --layer 6"), Exits(2, "from 0 to 5"));
  EXPECT_THAT(Tool("graph . --dtype q4_0"), Exits(2, "not f32, f16 or bf16"));
}

}  // namespace
}  // namespace tilejit::test
