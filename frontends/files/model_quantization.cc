#include "frontends/files/model_quantization.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <regex>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"

#include "frontends/files/checkpoint.h"
#include "frontends/files/json.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

using Module = Quantization::Module;
using ModuleTest = std::function<bool(const std::string& module)>;

constexpr size_t kMaxPatternBytes = 1000;

absl::StatusOr<ModuleTest> StartsWithRegex(absl::string_view pattern) {
  const absl::Status unread = BadInput("the pattern ", QuoteJson(pattern.substr(0, 100)),
                                       " cannot be read; list its modules by name");
  if (pattern.size() > kMaxPatternBytes) return unread;
  try {
    // libstdc++ then never backtracks, so no pattern takes exponential time.
    const std::regex regex(pattern.begin(), pattern.end(),
                           std::regex::ECMAScript | std::regex_constants::__polynomial);
    return [regex](const std::string& module) {
      return std::regex_search(module, regex, std::regex_constants::match_continuous);
    };
  } catch (const std::regex_error&) {
    return unread;
  }
}

// Each pattern is some whole parts of a name, with wildcards.
ModuleTest HasAnyPart(std::vector<std::string> patterns) {
  for (std::string& pattern : patterns) pattern = absl::StrCat("*.", pattern, ".*");
  return [patterns](const std::string& module) {
    const std::string dotted = absl::StrCat(".", module, ".");
    return std::ranges::any_of(patterns, [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), dotted.c_str(), 0) == 0;
    });
  };
}

// A rule that keeps a copy of its settings, and reports one of the wrong type.
template <typename Decide>
Quantization::Rule RuleOver(const Settings& settings, Decide decide) {
  return [tree = std::make_shared<nlohmann::json>(settings.tree()),
          decide](const std::string& module) -> absl::StatusOr<Module> {
    absl::Status mistyped;
    absl::StatusOr<Module> decided = decide(Settings(*tree, mistyped), module);
    TJ_RETURN_IF_ERROR(mistyped);
    return decided;
  };
}

Quantization::Rule AllBut(WeightScheme scheme, ModuleTest is_exempt) {
  return [=](const std::string& module) { return Module{scheme, is_exempt(module)}; };
}

ModuleTest NotToConvert(const Settings& settings) {
  return HasAnyPart(settings.Words(
      settings.Gives("modules_to_not_convert") ? "modules_to_not_convert" : "ignored_layers"));
}

class RuleReader {
 public:
  RuleReader(const BlockLayout& layout, std::vector<Quantization::Rule>& rules)
      : layout_(layout), rules_(rules) {}

  absl::Status ReadConfig(const Settings& config) {
    // These are the keys of MLX and of msmodelslim, whose own file has been read if it is there.
    if (config.Gives("quantization") || (config.Gives("quantize") && rules_.empty())) {
      return RefuseQuantization(
          absl::StrCat("the quantization in '",
                       config.Gives("quantization") ? "quantization" : "quantize", "'"));
    }
    if (config.Gives("compression_config")) {
      return ReadCompressedTensors(config.Object("compression_config"));
    }
    if (!config.Gives("quantization_config")) return absl::OkStatus();
    const Settings settings = config.Object("quantization_config");
    const std::string method = settings.WordOr("quant_method", "");
    if (method == "fp8") return ReadFp8(settings, config.WordOr("expert_dtype", "fp8"));
    if (method == "compressed-tensors") return ReadCompressedTensors(settings);
    if (method == "gptq") return ReadGptq(settings);
    if (method == "awq") return ReadAwq(settings);
    if (method == "mxfp4" && layout_.interleaved) {
      rules_.push_back(AllBut(GptOssScheme(), NotToConvert(settings)));
      return absl::OkStatus();
    }
    if (absl::StartsWith(method, "modelopt") || (method.empty() && settings.Gives("quant_algo"))) {
      return ReadModelOpt(settings);
    }
    return RefuseQuantization("the quant_method " + QuoteJson(method.substr(0, 100)));
  }

  absl::Status ReadModelOpt(const Settings& file) {
    const Settings settings = file.Gives("quantization") ? file.Object("quantization") : file;
    // It may quantize only the KV cache.
    if (!settings.Gives("quant_algo")) return absl::OkStatus();
    if (settings.Word("quant_algo") != "MIXED_PRECISION") {
      TJ_ASSIGN_OR_RETURN(const WeightScheme scheme, ModelOptScheme(settings));
      const std::string exempt = settings.FirstOf({"exclude_modules", "ignore"});
      rules_.push_back(AllBut(scheme, HasAnyPart(settings.Words(exempt))));
      return absl::OkStatus();
    }
    if (!settings.Gives("quantized_layers")) {
      return BadInput("it does not give 'quantized_layers'; use the file that ModelOpt wrote");
    }
    // An entry may stand for all the modules under it.
    const auto decide = [](const Settings& layers, std::string module) -> absl::StatusOr<Module> {
      while (!layers.Has(module)) {
        if (!absl::StrContains(module, '.')) return Module();
        module.resize(module.rfind('.'));
      }
      TJ_ASSIGN_OR_RETURN(const WeightScheme scheme, ModelOptScheme(layers.Object(module)));
      return Module{scheme};
    };
    rules_.push_back(RuleOver(settings.Object("quantized_layers"), decide));
    return absl::OkStatus();
  }

  absl::Status ReadModelSlim(const Settings& description) {
    const auto decide = [](const Settings& types,
                           const std::string& module) -> absl::StatusOr<Module> {
      if (types.WordOr(module + ".weight", "FLOAT") == "FLOAT") return Module();
      TJ_ASSIGN_OR_RETURN(const WeightScheme scheme, ModelSlimScheme(types, module));
      return Module{scheme};
    };
    const auto names_expert = [](const std::string& key) {
      return absl::StrContains(key, ".experts.") && absl::EndsWith(key, ".weight");
    };
    if (std::ranges::none_of(description.Keys(), names_expert)) {
      return RefuseQuantization("a description that gives no expert's weight a type");
    }
    rules_.push_back(RuleOver(description, decide));
    return absl::OkStatus();
  }

  // `dynamic` has patterns of modules to skip, which win, or to quantize with other settings.
  absl::Status ReadGptq(const Settings& settings) {
    const Settings dynamic = settings.Object("dynamic");
    for (const std::string& key : dynamic.Keys()) {
      absl::string_view pattern = key;
      const bool skips = absl::ConsumePrefix(&pattern, "-:");
      TJ_ASSIGN_OR_RETURN(ModuleTest matches, StartsWithRegex(absl::StripPrefix(pattern, "+:")));
      nlohmann::json changed = settings.tree();
      if (dynamic.Object(key).tree().is_object()) changed.update(dynamic.Object(key).tree());
      absl::Status mistyped;
      targets_.push_back({std::move(matches), GptqScheme(Settings(changed, mistyped)), skips});
      TJ_RETURN_IF_ERROR(mistyped);
    }
    std::ranges::stable_partition(targets_, &Target::skips);
    std::vector<std::string> listed;
    for (const auto& names : settings.ListsOfWords("modules_in_block_to_quantize")) {
      listed.insert(listed.end(), names.begin(), names.end());
    }
    TJ_ASSIGN_OR_RETURN(const WeightScheme scheme, GptqScheme(settings));
    if (!listed.empty()) targets_.push_back({HasAnyPart(listed), scheme});
    targets_.push_back({HasAnyPart({"*"}), scheme, /*skips=*/!listed.empty()});
    AddTargets(NotToConvert(settings));
    return absl::OkStatus();
  }

  absl::Status ReadAwq(const Settings& settings) {
    TJ_ASSIGN_OR_RETURN(const WeightScheme scheme, AwqScheme(settings));
    rules_.push_back(AllBut(scheme, NotToConvert(settings)));
    return absl::OkStatus();
  }

 private:
  struct Target {
    ModuleTest matches;
    absl::StatusOr<WeightScheme> scheme;  // One that is not read matters only if it is used.
    bool skips = false;
  };

  // The first target that matches decides.
  void AddTargets(ModuleTest is_exempt) {
    rules_.emplace_back([is_exempt, targets = std::exchange(targets_, {})](
                            const std::string& module) -> absl::StatusOr<Module> {
      for (const auto& [matches, scheme, skips] : targets) {
        if (!matches(module)) continue;
        const bool exempt = skips || is_exempt(module);
        if (!scheme.ok()) return exempt ? absl::StatusOr<Module>(Module()) : scheme.status();
        return Module{*scheme, exempt};
      }
      return Module();
    });
  }

  absl::Status ReadFp8(const Settings& settings, const std::string& expert_dtype) {
    // ModelOpt may have quantized some of an FP8 checkpoint further.
    TJ_RETURN_IF_ERROR(ReadModelOpt(settings));
    TJ_ASSIGN_OR_RETURN(WeightScheme scheme, Fp8Scheme(settings.Wholes("weight_block_size")));
    WeightScheme experts = Fp4ExpertsScheme();
    if (layout_.has_short_scale_names) {
      for (WeightScheme* it : {&scheme, &experts}) {
        it->other_scale_name = std::exchange(it->scale, {"scale", ir::DType::kE8M0}).name;
      }
    }
    if (settings.WordOr("expert_dtype", expert_dtype) == "fp4") {
      targets_.push_back({HasAnyPart({"experts"}), experts});
    }
    targets_.push_back({HasAnyPart({"*"}), scheme});
    AddTargets(NotToConvert(settings));
    return absl::OkStatus();
  }

  static absl::StatusOr<ModuleTest> NameOrRegex(absl::string_view target) {
    if (absl::ConsumePrefix(&target, "re:")) return StartsWithRegex(target);
    return [name = std::string(target)](const std::string& module) {
      return module == name || name == "Linear";
    };
  }

  absl::Status ReadCompressedTensors(const Settings& settings) {
    const Settings sparsity = settings.Object("sparsity_config");
    if (const std::string format = sparsity.WordOr("format", "dense"); format != "dense") {
      return RefuseQuantization("compressed-tensors' sparsity " + QuoteJson(format.substr(0, 100)));
    }
    if (settings.Gives("transform_config")) {
      return RefuseQuantization("compressed-tensors' transform_config, which rotates activations,");
    }
    // As in the package, a name outranks a pattern, and a pattern a class.
    std::vector<std::tuple<int, std::string, std::string>> ranked;
    const Settings groups = settings.Object("config_groups");
    for (const std::string& group : groups.Keys()) {
      if (!groups.Object(group).Gives("weights")) continue;
      for (const std::string& target : groups.Object(group).Words("targets")) {
        ranked.emplace_back(target == "Linear" ? 2 : target.starts_with("re:"), target, group);
      }
    }
    std::ranges::sort(ranked);
    const std::string format = settings.WordOr("format", "dense");
    for (const auto& [rank, target, group] : ranked) {
      TJ_ASSIGN_OR_RETURN(ModuleTest matches, NameOrRegex(target));
      targets_.push_back(
          {std::move(matches), CompressedTensorsScheme(groups.Object(group), format)});
    }
    std::vector<ModuleTest> ignored;
    for (const std::string& target : settings.Words("ignore")) {
      TJ_ASSIGN_OR_RETURN(ignored.emplace_back(), NameOrRegex(target));
    }
    if (targets_.empty()) return absl::OkStatus();
    AddTargets([ignored](const std::string& module) {
      return std::ranges::any_of(ignored, [&](const ModuleTest& test) { return test(module); });
    });
    return absl::OkStatus();
  }

  const BlockLayout& layout_;
  std::vector<Quantization::Rule>& rules_;
  std::vector<Target> targets_;  // Of the rule that is being read.
};

struct QuantizationFile {
  const char* pattern;
  absl::Status (RuleReader::*read)(const Settings&);
  bool yields_to_config;  // transformers reads only the config's copy.
};

constexpr QuantizationFile kQuantizationFiles[] = {
    {"hf_quant_config.json", &RuleReader::ReadModelOpt, false},
    {"quant_model_description*.json", &RuleReader::ReadModelSlim, false},
    {"quantize_config.json", &RuleReader::ReadGptq, true},
    {"quant_config.json", &RuleReader::ReadAwq, true},
};

const QuantizationFile* FindQuantizationFile(const std::string& name) {
  const auto* found = std::ranges::find_if(kQuantizationFiles, [&](const QuantizationFile& file) {
    return fnmatch(file.pattern, name.c_str(), 0) == 0;
  });
  return found == std::end(kQuantizationFiles) ? nullptr : found;
}

absl::Status ReadQuantizationFile(const std::string& path, const QuantizationFile& kind,
                                  RuleReader& reader) {
  TJ_ASSIGN_OR_RETURN(const std::string json, ReadJsonFile(path, kMaxJsonBytes));
  const absl::StatusOr<nlohmann::json> tree = ParseJsonObject(json);
  absl::Status mistyped;
  const absl::Status read = tree.ok() ? (reader.*kind.read)({*tree, mistyped}) : tree.status();
  mistyped.Update(read);
  return Prefixed(mistyped, std::filesystem::path(path).filename().string(), " beside it: ");
}

}  // namespace

absl::StatusOr<Quantization> Quantization::Read(const Settings& config, const BlockLayout& layout,
                                                const std::optional<std::string>& folder) {
  Quantization quantization;
  RuleReader reader(layout, quantization.rules_);
  if (folder) {
    TJ_ASSIGN_OR_RETURN(const std::vector<std::string> paths, FilesEndingIn(*folder, ".json"));
    for (const std::string& path : paths) {
      const QuantizationFile* kind = FindQuantizationFile(std::filesystem::path(path).filename());
      if (kind == nullptr || (kind->yields_to_config && config.Gives("quantization_config"))) {
        continue;
      }
      TJ_RETURN_IF_ERROR(ReadQuantizationFile(path, *kind, reader));
    }
  }
  TJ_RETURN_IF_ERROR(reader.ReadConfig(config));
  quantization.is_declared_ = !quantization.rules_.empty();
  // gpt-oss's MXFP4 has names of its own, which say enough.
  if (layout.interleaved) quantization.rules_.push_back(AllBut(GptOssScheme(), HasAnyPart({"*"})));
  return quantization;
}

absl::StatusOr<Quantization::Module> Quantization::Of(const std::string& module) const {
  Module exempt;
  for (const Rule& rule : rules_) {
    TJ_ASSIGN_OR_RETURN(const Module decided, rule(module));
    if (decided.scheme && !decided.is_exempt) return decided;
    if (!exempt.scheme) exempt = decided;
  }
  return exempt;
}

bool IsQuantizationFile(absl::string_view name) {
  return FindQuantizationFile(std::string(name)) != nullptr;
}

}  // namespace tilejit::files
