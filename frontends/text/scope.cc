#include "frontends/text/scope.h"

#include <limits>
#include <vector>

#include "frontends/text/bounds.h"
#include "ir/ops/op_table.h"
#include "ir/support/suggest.h"

namespace tilejit::text {
namespace {

int64_t TermCount(const ir::Argument& value) {
  if (const auto* size = std::get_if<ir::Dim>(&value)) return size->terms().size();
  int64_t count = 0;
  if (const auto* list = std::get_if<ir::Shape>(&value)) {
    for (const ir::Dim& size : *list) count += 1 + size.terms().size();
  }
  return count;
}

}  // namespace

Scope::Scope(const Lexer& lexer, ir::Graph& graph) : lexer_(lexer), graph_(graph) {
  const auto literal = [this](absl::string_view name, ir::Argument value) {
    entries_.emplace(name, Entry{Entry::kLiteral, std::move(value)});
  };
  literal("true", true);
  literal("True", true);
  literal("false", false);
  literal("False", false);
  literal("inf", std::numeric_limits<double>::infinity());
  literal("nan", std::numeric_limits<double>::quiet_NaN());
}

absl::StatusOr<ir::Argument> Scope::Find(const Token& name) {
  if (const auto entry = entries_.find(name.text); entry != entries_.end()) {
    copied_terms_ += TermCount(entry->second.value);
    if (copied_terms_ <= kMaxCopiedTerms) return entry->second.value;
    return lexer_.Error(name.place,
                        "with their names written out, a graph's sizes may have at most ",
                        kMaxCopiedTerms, " terms in all");
  }
  if (ir::FindOp(name.text) != nullptr) {
    return lexer_.Error(name.place, "'", name.text, "' is an op; call it, as in ", name.text,
                        "(x)");
  }
  std::vector<absl::string_view> known;
  for (const auto& entry : entries_) known.push_back(entry.first);
  return lexer_.Error(name.place, "'", name.text, "' is not defined",
                      ir::DidYouMean(name.text, known));
}

absl::Status Scope::CheckAssignable(const Token& name) const {
  const auto entry = entries_.find(name.text);
  if (entry == entries_.end() || entry->second.kind == Entry::kAssigned) return absl::OkStatus();
  return lexer_.Error(name.place, "'", name.text, "' is a ",
                      entry->second.kind == Entry::kLiteral ? "literal" : "dimension",
                      "; choose another name");
}

absl::Status Scope::Assign(const Token& name, ir::Argument value) {
  TJ_RETURN_IF_ERROR(CheckAssignable(name));
  entries_.insert_or_assign(std::string(name.text), Entry{Entry::kAssigned, std::move(value)});
  return absl::OkStatus();
}

absl::Status Scope::DeclareDimension(const Token& name) {
  if (const auto entry = entries_.find(name.text); entry != entries_.end()) {
    if (entry->second.kind == Entry::kDimension) return absl::OkStatus();
    return lexer_.Error(name.place, "'", name.text,
                        "' is a value, so it cannot be a dimension too; choose another name");
  }
  TJ_ASSIGN_OR_RETURN(ir::Dim dim, graph_.NamedDim(name.text, name.place));
  entries_.emplace(name.text, Entry{Entry::kDimension, std::move(dim)});
  return absl::OkStatus();
}

}  // namespace tilejit::text
