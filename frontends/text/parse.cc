#include "frontends/text/parse.h"

#include <string>
#include <vector>

#include "frontends/text/bounds.h"
#include "frontends/text/dtype_names.h"
#include "frontends/text/encoding.h"
#include "frontends/text/expression.h"
#include "frontends/text/lexer.h"
#include "frontends/text/scope.h"
#include "ir/support/status.h"
#include "ir/support/suggest.h"

namespace tilejit::text {
namespace {

class StatementParser {
 public:
  StatementParser(Lexer& lexer, ir::Graph& graph)
      : lexer_(lexer), graph_(graph), scope_(lexer, graph), expressions_(lexer, scope_, graph) {}

  absl::Status ParseStatement() {
    TJ_RETURN_IF_ERROR(ParseBody());
    if (lexer_.Peek().kind != Token::kEnd) return lexer_.Expected("the end of the line");
    return absl::OkStatus();
  }

 private:
  // The keywords are not reserved: `weight = ...` is an assignment.
  absl::Status ParseBody() {
    if (lexer_.Peek(1).text == "=" || lexer_.Peek(1).text == ",") return ParseAssignment();
    if (lexer_.TakeIf("dynamic")) return ParseDynamic();
    if (lexer_.TakeIf("input")) return ParseDeclaration(/*is_weight=*/false);
    if (lexer_.TakeIf("weight")) return ParseDeclaration(/*is_weight=*/true);
    if (lexer_.TakeIf("output")) return ParseOutputs();
    const absl::Status error =
        lexer_.Expected("'dynamic', 'input', 'weight', 'output' or 'name = ...'");
    return BadInput(error.message(),
                    ir::DidYouMean(lexer_.Peek().text, {"dynamic", "input", "weight", "output"}));
  }

  // Takes the comma between two items, or one after the last.
  bool MoreItems() { return lexer_.TakeIf(",") && lexer_.Peek().kind != Token::kEnd; }

  absl::Status ParseDynamic() {
    do {
      TJ_ASSIGN_OR_RETURN(const Token name, lexer_.ExpectName("the name of a dimension"));
      TJ_RETURN_IF_ERROR(scope_.DeclareDimension(name));
      TJ_RETURN_IF_ERROR(graph_.MarkDynamic(name.text, name.place));
    } while (MoreItems());
    return absl::OkStatus();
  }

  absl::Status ParseDeclaration(bool is_weight) {
    TJ_ASSIGN_OR_RETURN(const Token name, lexer_.ExpectName("a name"));
    if (!lexer_.TakeIf(":")) return lexer_.Expected("':' and a type, as in 'x: f32[rows, 64]'");
    TJ_ASSIGN_OR_RETURN(const Token type, lexer_.ExpectName("a type such as f32"));
    const std::optional<ir::DType> dtype = FindDType(type.text);
    if (!dtype) return lexer_.Error(type.place, UnknownDTypeMessage(type.text));

    ir::Graph::Input input{.name = std::string(name.text),
                           .dtype = *dtype,
                           .is_weight = is_weight,
                           .place = name.place};
    TJ_ASSIGN_OR_RETURN(input.shape, expressions_.ParseDeclaredShape());
    if (lexer_.TakeIf("from")) {
      TJ_ASSIGN_OR_RETURN(input.source, lexer_.ExpectString("a tensor's name in double quotes"));
    }
    TJ_RETURN_IF_ERROR(scope_.CheckAssignable(name));
    TJ_ASSIGN_OR_RETURN(const ir::ValueRef value, graph_.AddInput(std::move(input)));
    return scope_.Assign(name, value);
  }

  absl::Status ParseOutputs() {
    do {
      TJ_ASSIGN_OR_RETURN(const Token name, lexer_.ExpectName("the name of an output"));
      TJ_RETURN_IF_ERROR(scope_.CheckAssignable(name));
      TJ_ASSIGN_OR_RETURN(const ir::Argument value,
                          lexer_.TakeIf("=") ? expressions_.ParseExpression() : scope_.Find(name));
      if (!std::holds_alternative<ir::ValueRef>(value)) {
        return lexer_.Error(name.place, "output '", name.text, "' is not a tensor");
      }
      TJ_RETURN_IF_ERROR(graph_.AddOutput(name.text, std::get<ir::ValueRef>(value), name.place));
      // In printed text an output may have the name of a value that a later output still needs.
      if (!scope_.Has(name.text)) TJ_RETURN_IF_ERROR(scope_.Assign(name, value));
    } while (MoreItems());
    return absl::OkStatus();
  }

  absl::Status ParseAssignment() {
    std::vector<Token> names;
    do {
      TJ_ASSIGN_OR_RETURN(const Token name, lexer_.ExpectName("a name"));
      names.push_back(name);
    } while (lexer_.TakeIf(",") && lexer_.Peek().text != "=");
    TJ_RETURN_IF_ERROR(lexer_.Expect("="));
    if (names.size() == 1) {
      TJ_ASSIGN_OR_RETURN(ir::Argument value, expressions_.ParseExpression());
      return scope_.Assign(names[0], std::move(value));
    }
    TJ_ASSIGN_OR_RETURN(const auto results, expressions_.ParseCall(names.size()));
    for (size_t i = 0; i < names.size(); ++i) {
      TJ_RETURN_IF_ERROR(scope_.Assign(names[i], results[i]));
    }
    return absl::OkStatus();
  }

  Lexer& lexer_;
  ir::Graph& graph_;
  Scope scope_;
  ExpressionParser expressions_;
};

}  // namespace

absl::StatusOr<ir::Graph> ParseGraph(absl::string_view source, absl::string_view file) {
  TJ_ASSIGN_OR_RETURN(const std::string text, DecodeText(source, file, kMaxTextBytes));
  ir::Graph graph{std::string(file)};
  Lexer lexer(text, file);
  StatementParser parser(lexer, graph);
  while (true) {
    TJ_ASSIGN_OR_RETURN(const bool more, lexer.NextStatement());
    if (!more) return graph;
    TJ_RETURN_IF_ERROR(parser.ParseStatement());
  }
}

}  // namespace tilejit::text
