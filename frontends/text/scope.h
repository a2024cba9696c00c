#pragma once

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "frontends/text/lexer.h"
#include "ir/graph/graph.h"

namespace tilejit::text {

// What each name in a graph's text stands for: a literal such as `inf`, a dimension, or whatever
// was last assigned to it.
class Scope {
 public:
  Scope(const Lexer& lexer, ir::Graph& graph);

  bool Has(absl::string_view name) const { return entries_.contains(name); }
  absl::StatusOr<ir::Argument> Find(const Token& name);

  // Fails if the name is a literal or a dimension.
  absl::Status CheckAssignable(const Token& name) const;
  absl::Status Assign(const Token& name, ir::Argument value);
  // Does nothing if it is a dimension already.
  absl::Status DeclareDimension(const Token& name);

 private:
  struct Entry {
    enum Kind : uint8_t { kLiteral, kDimension, kAssigned };
    Kind kind;
    ir::Argument value;
  };

  const Lexer& lexer_;
  ir::Graph& graph_;
  std::map<std::string, Entry, std::less<>> entries_;
  int64_t copied_terms_ = 0;
};

}  // namespace tilejit::text
