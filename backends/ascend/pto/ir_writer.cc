#include "backends/ascend/pto/ir_writer.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace tilejit::ascend {

std::string NamesOf(absl::Span<const IrValue> values) {
  return absl::StrJoin(values, ", ", [](std::string* out, const IrValue& v) { *out += v.name; });
}

std::string TypesOf(absl::Span<const IrValue> values) {
  return absl::StrJoin(values, ", ", [](std::string* out, const IrValue& v) { *out += v.type; });
}

IrValue IrWriter::Constant(absl::string_view literal, absl::string_view type) {
  std::string name = absl::StrCat("%c.", absl::StrReplaceAll(literal, {{"+", ""}}));
  if (type != "index") absl::StrAppend(&name, ".", type);
  if (constants_.insert(name).second) {
    absl::StrAppend(&constants_text_, std::string(2 * top_, ' '), name, " = arith.constant ",
                    literal, " : ", type, "\n");
  }
  return {name, std::string(type)};
}

IrValue IrWriter::Define(absl::string_view operation, absl::string_view type,
                         absl::string_view name) {
  IrValue value{name.empty() ? absl::StrCat("%", numbered_++) : absl::StrCat("%", name),
                std::string(type)};
  Line(value.name, " = ", operation);
  return value;
}

IrValue IrWriter::Compute(const std::string& operation, absl::string_view type,
                          absl::string_view name) {
  const auto [known, is_new] = computed_.try_emplace(operation);
  if (is_new) {
    known->second = Define(operation, type, name);
    computed_order_.push_back(operation);
  }
  return known->second;
}

void IrWriter::Nest(absl::string_view head, absl::FunctionRef<void()> body) {
  Line(head, " {");
  const size_t outside = computed_order_.size();
  ++depth_;
  body();
  --depth_;
  for (; computed_order_.size() > outside; computed_order_.pop_back()) {
    computed_.erase(computed_order_.back());
  }
  Line("}");
}

void IrWriter::Else(absl::FunctionRef<void()> body) {
  text_.resize(text_.size() - 2 * depth_ - sizeof("}"));  // With its newline.
  Nest("} else", body);
}

}  // namespace tilejit::ascend
