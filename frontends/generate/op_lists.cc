#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "frontends/generate/lists.h"
#include "ir/graph/print.h"
#include "ir/ops/op_table.h"

namespace tilejit::generate {
namespace {

using ir::OpDef;
using ir::ParamDef;
using ir::ParamKind;

// Appends the items to the text's last line, and to further lines once that is full.
std::string Fill(std::string text, const std::vector<std::string>& items,
                 absl::string_view indent) {
  constexpr size_t kColumns = 96;
  const char* gap = "";
  for (const std::string& item : items) {
    const bool wraps = text.size() - (text.rfind('\n') + 1) + item.size() > kColumns;
    absl::StrAppend(&text, wraps ? absl::StrCat("\n", indent) : gap, item);
    gap = " ";
  }
  return text;
}

std::vector<std::string> WithCommas(std::vector<std::string> items) {
  for (size_t i = 0; i + 1 < items.size(); ++i) items[i] += ",";
  return items;
}

// A result that shares a parameter's name is there only if that is given.
bool GivesOptionalResult(const OpDef& op, const ParamDef& param) {
  return op.results.size() > 1 && std::ranges::count(op.results, param.name) > 0;
}

std::string CppFunction(const OpDef& op, absl::string_view name) {
  const size_t results = op.results.size();
  std::vector<std::string> parameters, arguments = {absl::StrCat("\"", op.name, "\"")};
  for (const ParamDef& param : op.params) {
    parameters.push_back(absl::StrCat("const Arg& ", param.name, param.required ? "" : " = {}"));
    arguments.emplace_back(param.name);
  }
  const std::string type =
      results == 1 ? "Value" : absl::StrCat("std::array<Value, ", results, ">");
  return absl::StrCat(
      results == 1 ? "" : absl::StrCat("// ", absl::StrJoin(op.results, ", "), "\n"),
      Fill(absl::StrCat("inline ", type, " ", name, "("), WithCommas(parameters), "    "), ") {\n",
      Fill(absl::StrCat("  return apply_op<", results, ">("), WithCommas(arguments), "      "),
      results == 1 ? ")[0];\n}\n" : ");\n}\n");
}

std::string PythonParameter(const ParamDef& param) {
  // In the order of ParamKind.
  constexpr const char* kTypes[] = {"Operand", "Value", "Size", "float", "bool", "str", "Shape"};
  const std::string typed = absl::StrCat(param.name, ": ", kTypes[static_cast<int>(param.kind)]);
  if (!param.default_value) return param.required ? typed : typed + " | None = None";
  std::string literal = PrintLiteral(*param.default_value, {});
  if (param.kind == ParamKind::kFlag) literal = literal == "true" ? "True" : "False";
  if (param.kind == ParamKind::kWord) literal = absl::StrCat("\"", literal, "\"");
  return absl::StrCat(typed, " = ", literal);
}

std::string PythonFunction(const OpDef& op) {
  std::vector<std::string> parameters;
  std::string call = absl::StrCat("apply(\"", op.name, "\"");
  std::string optional_results;
  size_t sure_results = op.results.size();
  for (const ParamDef& param : op.params) {
    parameters.push_back(PythonParameter(param));
    absl::StrAppend(&call, ", ", param.name);
    if (!GivesOptionalResult(op, param)) continue;
    absl::StrAppend(&optional_results, " + (", param.name, " is not None)");
    --sure_results;
  }
  const bool several = op.results.size() > 1;
  const std::string gives = absl::StrCat(" Gives ", absl::StrJoin(op.results, ", "), ".");
  const std::string doc = absl::StrCat(op.doc, several ? gives : "");
  return absl::StrCat(
      "\n\ndef ", op.name, "(", absl::StrJoin(parameters, ", "), ") -> ",
      several ? "tuple[Value, ...]" : "Value", ":\n",
      Fill(R"(    """)", absl::StrSplit(doc, ' '), "    "), "\"\"\"\n    return ",
      several ? absl::StrCat("tuple(", call, ", results=", sure_results, optional_results, "))\n")
              : call + ")[0]\n");
}

}  // namespace

// C++ needs an overload for each count of results, and those are written by hand.
std::string OpsInCpp() {
  std::string text = "// clang-format off\n";
  for (const ir::OpGroup& group : ir::OpTable()) {
    absl::StrAppend(&text, "\n// ", group.title, "\n");
    for (const OpDef& op : group.ops) {
      const auto is_optional_result = [&](const ParamDef& param) {
        return GivesOptionalResult(op, param);
      };
      if (std::ranges::any_of(op.params, is_optional_result)) continue;
      text += CppFunction(op, op.name);
      if (!op.symbol.empty()) text += CppFunction(op, absl::StrCat("operator", op.symbol));
    }
  }
  return text + "\n// clang-format on\n";
}

std::string OpsInPython() {
  std::string names, functions;
  for (const ir::OpGroup& group : ir::OpTable()) {
    for (const OpDef& op : group.ops) {
      absl::StrAppend(&names, "    \"", op.name, "\",\n");
      functions += PythonFunction(op);
    }
  }
  return absl::StrCat("\n__all__ = [\n", names, "]\n", functions);
}

std::string OpsInManual() {
  std::string text;
  for (const ir::OpGroup& group : ir::OpTable()) {
    absl::StrAppend(&text, "\n## ", group.title, "\n\n| Op | Meaning |\n|---|---|\n");
    for (const OpDef& op : group.ops) {
      absl::StrAppend(&text, "| `", Signature(op), "`",
                      op.symbol.empty() ? "" : absl::StrCat(", `", op.symbol, "`"), " | ", op.doc,
                      " |\n");
    }
  }
  return text + "\n";
}

}  // namespace tilejit::generate
