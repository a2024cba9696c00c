#include "frontends/files/model_quantization.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"

#include "frontends/files/checkpoint.h"
#include "frontends/files/json.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

struct QuantizationFile {
  const char* pattern;
  // Null if the file names its method, and without one leaves the weights as they are.
  const char* method;
};

constexpr QuantizationFile kQuantizationFiles[] = {
    {"hf_quant_config.json", nullptr},           // ModelOpt, which may quantize only the KV cache.
    {"quant_model_description*.json", nullptr},  // msmodelslim.
    {"quantize_config.json", "gptq"},
    {"quant_config.json", "awq"},
};

const QuantizationFile* FindQuantizationFile(const std::string& name) {
  const auto* found = std::ranges::find_if(kQuantizationFiles, [&](const QuantizationFile& file) {
    return fnmatch(file.pattern, name.c_str(), 0) == 0;
  });
  return found == std::end(kQuantizationFiles) ? nullptr : found;
}

absl::Status RefuseMethod(absl::string_view method) {
  return RefuseQuantization("the quantization " + QuoteJson(method.substr(0, 100)));
}

// msmodelslim gives each tensor a type, which is FLOAT for one that it left alone.
absl::Status CheckDeclaration(absl::Span<const std::string> keys, const JsonScalar& value) {
  const std::string& key = keys.back();
  const auto* method = std::get_if<absl::string_view>(&value);
  const bool names_method = key == "quant_algo" || key == "quant_method" ||
                            key == "model_quant_type" || absl::EndsWith(key, ".weight") ||
                            absl::StrContains(key, ".experts.");
  return names_method && method && *method != "FLOAT" ? RefuseMethod(*method) : absl::OkStatus();
}

}  // namespace

absl::Status RefuseQuantization(absl::string_view what) {
  return Refused(what, " is not block FP8 or gpt-oss's MXFP4; 'tilejit graph --dtype bf16' gives ",
                 "the layer for unquantized weights");
}

bool IsQuantizationFile(absl::string_view name) {
  return FindQuantizationFile(std::string(name)) != nullptr;
}

absl::Status CheckQuantizationFiles(const std::string& folder) {
  TJ_ASSIGN_OR_RETURN(const std::vector<std::string> paths, FilesEndingIn(folder, ".json"));
  for (const std::string& path : paths) {
    const QuantizationFile* file = FindQuantizationFile(std::filesystem::path(path).filename());
    if (file == nullptr) continue;
    TJ_ASSIGN_OR_RETURN(const std::string json, ReadJsonFile(path, kMaxJsonBytes));
    TJ_RETURN_IF_ERROR(Prefixed(WalkJsonObject(json, CheckDeclaration), path, ": "));
    if (file->method) return Prefixed(RefuseMethod(file->method), path, ": ");
  }
  return absl::OkStatus();
}

}  // namespace tilejit::files
