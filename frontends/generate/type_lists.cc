#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "frontends/generate/lists.h"
#include "ir/formats/weight_format.h"

namespace tilejit::generate {
namespace {

using ir::WeightFormat;

std::string ForEachFormat(absl::FunctionRef<std::string(const WeightFormat&)> line) {
  std::string text;
  for (const WeightFormat& format : ir::WeightFormats()) text += line(format);
  return text;
}

std::string NameInC(const WeightFormat& format) {
  return "TILEJIT_" + absl::AsciiStrToUpper(format.name);
}

}  // namespace

// The C interface numbers the types from 1.
std::string TypesInC() {
  int code = static_cast<int>(ir::kFirstQuantized);
  return ForEachFormat([&](const WeightFormat& format) {
    return absl::StrCat("  ", NameInC(format), " = ", ++code, ",\n");
  });
}

std::string TypesInCpp() {
  return ForEachFormat([](const WeightFormat& format) {
    return absl::StrCat("inline constexpr DType ", format.name, "{", NameInC(format), "};\n");
  });
}

std::string TypesInGgml() {
  return ForEachFormat([](const WeightFormat& format) {
    return format.gguf_id ? absl::StrCat("    {", *format.gguf_id, ", ", format.name, "},\n") : "";
  });
}

std::string TypesInManual() {
  const auto row = [](const WeightFormat& format) -> std::string {
    if (format.has_separate_scales()) return "";
    const auto& last = format.scales.back().parts[0].field.planes[0].position;
    const int shared = std::ranges::count(absl::MakeSpan(last).first(format.block_values), last[0]);
    return absl::StrFormat("| `%s` | %d | %d | %.4g | %d | %s |\n", format.name,
                           format.block_values, format.block_bytes,
                           8.0 * format.block_bytes / format.block_values, shared,
                           format.minimums.empty() ? "No" : "Yes");
  };
  return absl::StrCat(
      "\n| Type | Values in a block | Bytes | Bits a value | Values that share a scale | A minimum "
      "|\n"
      "|---|---|---|---|---|---|\n",
      ForEachFormat(row), "\n");
}

std::string TypeMembersInPython() {
  return ForEachFormat([](const WeightFormat& format) {
    return absl::StrCat("    ", format.name, " = \"", format.name, "\"\n");
  });
}

std::string TypeBlocksInPython() {
  return ForEachFormat([](const WeightFormat& format) {
    return absl::StrCat("    DType.", format.name, ": (", format.block_values, ", ",
                        format.block_bytes, "),\n");
  });
}

std::string TypeNamesInPython() {
  return ForEachFormat([](const WeightFormat& format) {
    return absl::StrCat(format.name, " = DType.", format.name, "\n");
  });
}

}  // namespace tilejit::generate
