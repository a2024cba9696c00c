#pragma once

#include <vector>

#include "absl/status/statusor.h"

#include "frontends/text/lexer.h"
#include "frontends/text/scope.h"
#include "ir/graph/graph.h"

namespace tilejit::text {

// Reads expressions, and adds the calls in them to the graph. Sums, differences and products of
// whole numbers and dimensions add no call: they fold into one ir::Dim.
class ExpressionParser {
 public:
  ExpressionParser(Lexer& lexer, Scope& scope, ir::Graph& graph)
      : lexer_(lexer), scope_(scope), graph_(graph) {}

  absl::StatusOr<ir::Argument> ParseExpression();
  // A call of an op that must give `count` results.
  absl::StatusOr<std::vector<ir::ValueRef>> ParseCall(int count);
  // The sizes of a declaration, in brackets. A new name among them declares a dimension.
  absl::StatusOr<ir::Shape> ParseDeclaredShape();

 private:
  absl::StatusOr<ir::Argument> ParseBinary(int precedence);
  absl::StatusOr<ir::Argument> ParseUnary();
  absl::StatusOr<ir::Argument> ParseSigned();
  absl::StatusOr<ir::Argument> ParsePrimary();
  absl::StatusOr<ir::Argument> ParseName();
  absl::StatusOr<ir::Argument> ParseNumber();
  absl::StatusOr<ir::Shape> ParseList();
  absl::StatusOr<ir::NamedArgument> ParseArgument(const ir::OpDef* op, int position);
  absl::Status CheckFolded(const ir::Dim& size, ir::Place place) const;
  absl::StatusOr<ir::Argument> CallOperator(absl::string_view op,
                                            std::vector<ir::NamedArgument> operands,
                                            ir::Place place);

  Lexer& lexer_;
  Scope& scope_;
  ir::Graph& graph_;
  int depth_ = 0;
  bool in_declaration_ = false;
};

}  // namespace tilejit::text
