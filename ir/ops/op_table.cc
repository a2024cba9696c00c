#include "ir/ops/op_table.h"

#include <algorithm>

#include "absl/strings/str_join.h"

#include "ir/graph/print.h"
#include "ir/ops/families.h"

namespace tilejit::ir {

absl::Span<const OpGroup> OpTable() {
  // Never destroyed: a host's threads may outlive static destructors.
  static const auto* const table =
      new std::vector<OpGroup>{ElementwiseOps(), ActivationOps(), RowOps(),  MatmulOps(),
                               ExpertOps(),      RankOps(),       ViewOps(), PositionOps()};
  return *table;
}

const OpDef* FindOp(absl::string_view name) {
  for (const OpGroup& group : OpTable()) {
    const auto op = std::ranges::find(group.ops, name, &OpDef::name);
    if (op != group.ops.end()) return &*op;
  }
  return nullptr;
}

std::string Signature(const OpDef& op) {
  const auto print_result = [&op](std::string* out, absl::string_view result) {
    const bool optional = std::ranges::count(op.params, result, &ParamDef::name) > 0;
    absl::StrAppend(out, result, optional ? "?" : "");
  };
  const auto print_param = [](std::string* out, const ParamDef& param) {
    absl::StrAppend(out, param.name,
                    param.default_value ? "=" + PrintLiteral(*param.default_value, {})
                    : param.required    ? ""
                                        : "?");
  };
  const std::string results =
      op.results.size() > 1 ? absl::StrJoin(op.results, ", ", print_result) + " = " : "";
  return absl::StrCat(results, op.name, "(", absl::StrJoin(op.params, ", ", print_param), ")");
}

}  // namespace tilejit::ir
