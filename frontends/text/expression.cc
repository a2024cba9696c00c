#include "frontends/text/expression.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"

#include "frontends/text/bounds.h"
#include "frontends/text/dtype_names.h"
#include "ir/ops/op_table.h"

namespace tilejit::text {
namespace {

using ir::Argument;
using ir::Dim;

enum Precedence { kComparison, kSum, kMatmul, kUnary };

struct Operator {
  absl::string_view symbol;
  absl::string_view op;
  Precedence precedence;
  Dim (*fold)(const Dim&, const Dim&) = nullptr;
};

constexpr Operator kOperators[] = {
    {"<", "less", kComparison},
    {"<=", "less_equal", kComparison},
    {">", "greater", kComparison},
    {">=", "greater_equal", kComparison},
    {"==", "equal", kComparison},
    {"!=", "not_equal", kComparison},
    {"+", "add", kSum, [](const Dim& a, const Dim& b) { return a + b; }},
    {"-", "sub", kSum, [](const Dim& a, const Dim& b) { return a - b; }},
    {"*", "mul", kMatmul, [](const Dim& a, const Dim& b) { return a * b; }},
    {"/", "div", kMatmul},
};

const Operator* FindOperator(const Token& token, int precedence) {
  for (const Operator& candidate : kOperators) {
    if (candidate.symbol == token.text && candidate.precedence == precedence) return &candidate;
  }
  return nullptr;
}

const ir::ParamDef* FindParam(const ir::OpDef* op, absl::string_view name, size_t position) {
  if (op == nullptr) return nullptr;
  if (name.empty()) return position < op->params.size() ? &op->params[position] : nullptr;
  const auto param = std::ranges::find(op->params, name, &ir::ParamDef::name);
  return param == op->params.end() ? nullptr : &*param;
}

ir::Word CanonicalWord(absl::string_view text) {
  const std::optional<ir::DType> dtype = FindDType(text);
  return {std::string(dtype ? ir::Name(*dtype) : text)};
}

// "values, ids", for a call of `op` that gave `count` results.
std::string ResultNames(const ir::OpDef& op, size_t count) {
  std::vector<absl::string_view> names = op.results;
  if (names.size() > count) {
    std::erase_if(names, [&](absl::string_view name) { return FindParam(&op, name, 0); });
  }
  return absl::StrJoin(names, ", ");
}

}  // namespace

absl::StatusOr<Argument> ExpressionParser::ParseExpression() { return ParseBinary(kComparison); }

absl::StatusOr<std::vector<ir::ValueRef>> ExpressionParser::ParseCall(int count) {
  if (lexer_.Peek().kind != Token::kName || lexer_.Peek(1).text != "(") {
    return lexer_.Expected(absl::StrCat("a call that gives ", count, " results"));
  }
  const Token& name = lexer_.Take();
  lexer_.Take();
  const ir::OpDef* op = ir::FindOp(name.text);
  std::vector<ir::NamedArgument> arguments;
  while (!lexer_.TakeIf(")")) {
    TJ_ASSIGN_OR_RETURN(ir::NamedArgument argument, ParseArgument(op, arguments.size()));
    arguments.push_back(std::move(argument));
    if (lexer_.Peek().text != ")" && !lexer_.TakeIf(",")) return lexer_.Expected("',' or ')'");
  }
  TJ_ASSIGN_OR_RETURN(auto results, graph_.AddCall(name.text, std::move(arguments), name.place));
  if (results.size() == count) return results;
  if (results.size() == 1) {
    return lexer_.Error(name.place, name.text, " gives one result, not ", count);
  }
  return lexer_.Error(name.place, name.text, " gives ", results.size(), " results here; write '",
                      ResultNames(*op, results.size()), " = ", name.text, "(...)'");
}

absl::StatusOr<ir::Shape> ExpressionParser::ParseDeclaredShape() {
  in_declaration_ = true;
  absl::StatusOr<ir::Shape> shape = ParseList();
  in_declaration_ = false;
  return shape;
}

absl::StatusOr<Argument> ExpressionParser::ParseBinary(int precedence) {
  if (precedence == kUnary) return ParseUnary();
  TJ_ASSIGN_OR_RETURN(Argument left, ParseBinary(precedence + 1));
  for (bool first = true; const Operator* op = FindOperator(lexer_.Peek(), precedence);
       first = false) {
    const ir::Place place = lexer_.Take().place;
    if (precedence == kComparison && !first) {
      return lexer_.Error(place, "comparisons do not chain; write (a < b) * (b < c)");
    }
    TJ_ASSIGN_OR_RETURN(Argument right, ParseBinary(precedence + 1));
    const Dim* a = std::get_if<Dim>(&left);
    const Dim* b = std::get_if<Dim>(&right);
    if (a != nullptr && b != nullptr && op->fold != nullptr) {
      Dim folded = op->fold(*a, *b);
      TJ_RETURN_IF_ERROR(CheckFolded(folded, place));
      left = std::move(folded);
    } else {
      TJ_ASSIGN_OR_RETURN(left, CallOperator(op->op, {{"", left}, {"", right}}, place));
    }
  }
  return left;
}

// Every cycle of the grammar passes through here, so this bounds the stack.
absl::StatusOr<Argument> ExpressionParser::ParseUnary() {
  if (depth_ > kMaxNesting) {
    return lexer_.Error(lexer_.Peek().place, "this expression nests more than ", kMaxNesting,
                        " deep; give its parts names");
  }
  ++depth_;
  absl::StatusOr<Argument> value = ParseSigned();
  --depth_;
  return value;
}

absl::StatusOr<Argument> ExpressionParser::ParseSigned() {
  const ir::Place place = lexer_.Peek().place;
  if (lexer_.TakeIf("+")) return ParseUnary();
  if (!lexer_.TakeIf("-")) return ParsePrimary();
  TJ_ASSIGN_OR_RETURN(const Argument operand, ParseUnary());
  if (const double* number = std::get_if<double>(&operand)) return Argument(-*number);
  if (const Dim* size = std::get_if<Dim>(&operand)) {
    TJ_RETURN_IF_ERROR(CheckFolded(*size * -1, place));
    return Argument(*size * -1);
  }
  return CallOperator("neg", {{"", operand}}, place);
}

absl::StatusOr<Argument> ExpressionParser::ParsePrimary() {
  const Token& token = lexer_.Peek();
  if (token.kind == Token::kInteger || token.kind == Token::kFloat) return ParseNumber();
  if (token.kind == Token::kName) return ParseName();
  if (token.text == "[") return ParseList();
  if (!lexer_.TakeIf("(")) return lexer_.Expected("a value");
  TJ_ASSIGN_OR_RETURN(Argument value, ParseExpression());
  if (lexer_.Peek().text == ",") {
    return lexer_.Error(token.place, "a list takes square brackets, as in [tokens, 8]");
  }
  TJ_RETURN_IF_ERROR(lexer_.Expect(")"));
  return value;
}

absl::StatusOr<Argument> ExpressionParser::ParseName() {
  if (lexer_.Peek(1).text == "(") {
    TJ_ASSIGN_OR_RETURN(const auto results, ParseCall(1));
    return Argument(results[0]);
  }
  const Token& name = lexer_.Take();
  if (lexer_.Peek().text == "[") {
    return lexer_.Error(lexer_.Peek().place, "there is no indexing; use slice or gather");
  }
  if (in_declaration_ && !scope_.Has(name.text)) TJ_RETURN_IF_ERROR(scope_.DeclareDimension(name));
  return scope_.Find(name);
}

absl::StatusOr<Argument> ExpressionParser::ParseNumber() {
  const Token& token = lexer_.Take();
  if (token.kind == Token::kInteger) {
    int64_t value;
    if (absl::SimpleAtoi(token.text, &value) && value != ir::kOverflow) return Argument(Dim(value));
    return lexer_.Error(token.place, "a whole number must be below 2^63 - 1; add '.0' for a float");
  }
  double value;
  if (absl::SimpleAtod(token.text, &value) && std::isfinite(value)) return Argument(value);
  return lexer_.Error(token.place, token.text, " is too large for a float; write inf");
}

absl::StatusOr<ir::Shape> ExpressionParser::ParseList() {
  TJ_RETURN_IF_ERROR(lexer_.Expect("["));
  ir::Shape list;
  while (!lexer_.TakeIf("]")) {
    const Token& first = lexer_.Peek();
    if (list.size() == kMaxListLength) {
      return lexer_.Error(first.place, "a list may have at most ", kMaxListLength, " items");
    }
    TJ_ASSIGN_OR_RETURN(const Argument item, ParseExpression());
    if (!std::holds_alternative<Dim>(item)) {
      return lexer_.Error(first.place, "what starts with '", first.text, "' is not a size; use ",
                          "whole numbers and dimensions, joined by +, - and *");
    }
    list.push_back(std::get<Dim>(item));
    if (lexer_.Peek().text != "]" && !lexer_.TakeIf(",")) return lexer_.Expected("',' or ']'");
  }
  return list;
}

absl::StatusOr<ir::NamedArgument> ExpressionParser::ParseArgument(const ir::OpDef* op,
                                                                  int position) {
  ir::NamedArgument argument;
  if (lexer_.Peek().kind == Token::kName && lexer_.Peek(1).text == "=") {
    argument.name = std::string(lexer_.Take().text);
    lexer_.Take();
  }
  // With no such op or parameter, a bare name passes as a word, so that the graph reports the
  // cause.
  const ir::ParamDef* param = FindParam(op, argument.name, position);
  const bool wants_word = param == nullptr || param->kind == ir::ParamKind::kWord;
  const bool alone = lexer_.Peek(1).text == "," || lexer_.Peek(1).text == ")";
  if (wants_word && alone && lexer_.Peek().kind == Token::kName) {
    argument.value = CanonicalWord(lexer_.Take().text);
  } else if (wants_word && lexer_.Peek().kind == Token::kString) {
    TJ_ASSIGN_OR_RETURN(const std::string word, lexer_.ExpectString("a word"));
    argument.value = CanonicalWord(word);
  } else {
    TJ_ASSIGN_OR_RETURN(argument.value, ParseExpression());
  }
  return argument;
}

absl::Status ExpressionParser::CheckFolded(const Dim& size, ir::Place place) const {
  for (const Dim::Term& term : size.terms()) {
    if (term.coefficient == ir::kOverflow) {
      return lexer_.Error(place, "this overflows a 64-bit whole number; add '.0' for a float");
    }
    if (size.terms().size() > kMaxSizeTerms || term.symbols.size() > kMaxSizeDegree) {
      return lexer_.Error(place, "multiplied out, a size may have at most ", kMaxSizeTerms,
                          " terms of ", kMaxSizeDegree, " dimensions each");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Argument> ExpressionParser::CallOperator(absl::string_view op,
                                                        std::vector<ir::NamedArgument> operands,
                                                        ir::Place place) {
  TJ_ASSIGN_OR_RETURN(const auto results, graph_.AddCall(op, std::move(operands), place));
  return Argument(results[0]);
}

}  // namespace tilejit::text
