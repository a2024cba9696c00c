#include "frontends/text/lexer.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"

#include "frontends/text/bounds.h"

namespace tilejit::text {
namespace {

constexpr absl::string_view kNoBreakSpace = "\xC2\xA0";

// Longer symbols come before their prefixes.
constexpr absl::string_view kSymbols[] = {"<=", ">=", "==", "!=", "<", ">", "=", "+", "-",
                                          "*",  "/",  "(",  ")",  "[", "]", ",", ":"};

// What people bring along from other languages and from word processors.
constexpr struct {
  absl::string_view text;
  absl::string_view remedy;
} kNearMisses[] = {
    {"**", "there is no power operator; multiply, or use exp and log"},
    {"^", "there is no power operator; multiply, or use exp and log"},
    {"//", "a comment starts with '#', and '/' divides"},
    {"@", "write matmul(a, b) or linear(x, w)"},
    {"&", "on bools, '*' is and"},
    {"|", "on bools, '+' is or"},
    {";", "write one statement a line"},
    {"\\", "a statement goes on to the next line while a bracket is open"},
    {".", "ops are plain functions, as in transpose(x)"},
    {"'", "a string takes plain double quotes"},
    {"\u201C", "a string takes plain double quotes"},
    {"\u2212", "write a plain '-'"},
    {"\u2013", "write a plain '-'"},
};

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }
bool IsUtf8Continuation(char c) { return (c & 0xC0) == 0x80; }

template <typename Predicate>
size_t SkipWhile(absl::string_view text, size_t at, Predicate predicate) {
  while (at < text.size() && predicate(text[at])) ++at;
  return at;
}

bool IsAnyOf(absl::string_view text, size_t at, absl::string_view characters) {
  return at < text.size() && absl::StrContains(characters, text[at]);
}

}  // namespace

absl::StatusOr<bool> Lexer::NextStatement() {
  tokens_.clear();
  next_ = 0;
  std::vector<Token> open_brackets;
  for (SkipSpaceAndComment(); !rest_.empty(); SkipSpaceAndComment()) {
    if (rest_[0] == '\n') {
      if (!tokens_.empty() && open_brackets.empty()) break;
      Advance(1);
      continue;
    }
    TJ_ASSIGN_OR_RETURN(const Token token, Scan());
    if (token.kind != Token::kString && token.text.size() > kMaxWordLength) {
      return Error(token.place, "a name or number may have at most ", kMaxWordLength,
                   " characters");
    }
    if (token.text == "(" || token.text == "[") open_brackets.push_back(token);
    if ((token.text == ")" || token.text == "]") && !open_brackets.empty()) {
      open_brackets.pop_back();
    }
    tokens_.push_back(token);
  }
  if (!open_brackets.empty()) {
    return Error(open_brackets.back().place, "this '", open_brackets.back().text,
                 "' is never closed");
  }
  tokens_.push_back({Token::kEnd, "", place_});
  return tokens_.size() > 1;
}

const Token& Lexer::Peek(int ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& Lexer::Take() {
  const Token& token = Peek();
  ++next_;
  return token;
}

bool Lexer::TakeIf(absl::string_view text) {
  if (Peek().text != text) return false;
  Take();
  return true;
}

absl::Status Lexer::Expect(absl::string_view text) {
  return TakeIf(text) ? absl::OkStatus() : Expected(absl::StrCat("'", text, "'"));
}

absl::StatusOr<Token> Lexer::ExpectName(absl::string_view what) {
  if (Peek().kind != Token::kName) return Expected(what);
  return Take();
}

absl::StatusOr<std::string> Lexer::ExpectString(absl::string_view what) {
  if (Peek().kind != Token::kString) return Expected(what);
  const Token& token = Take();
  const absl::string_view body = token.text.substr(1, token.text.size() - 2);
  std::string value;
  for (size_t at = 0; at < body.size(); ++at) {
    if (body[at] != '\\') {
      value += body[at];
    } else if (IsAnyOf(body, at + 1, "\\\"")) {
      value += body[++at];
    } else if (IsAnyOf(body, at + 1, "x") && at + 3 < body.size() &&
               absl::ascii_isxdigit(body[at + 2]) && absl::ascii_isxdigit(body[at + 3])) {
      value += absl::HexStringToBytes(body.substr(at + 2, 2));
      at += 3;
    } else {
      return Error(token.place, R"(the only escapes in a string are \\, \" and \xNN)");
    }
  }
  return value;
}

absl::Status Lexer::Expected(absl::string_view what) const {
  const Token& token = Peek();
  const std::string found = token.kind == Token::kEnd      ? "the end of the line"
                            : token.kind == Token::kString ? "a string"
                                                           : absl::StrCat("'", token.text, "'");
  return Error(token.place, "expected ", what, ", found ", found);
}

// Columns count characters, as editors do, not bytes.
void Lexer::Advance(size_t bytes) {
  for (char c : rest_.substr(0, bytes)) {
    if (c == '\n') {
      place_ = {place_.line + 1, 1};
    } else if (!IsUtf8Continuation(c)) {
      ++place_.column;
    }
  }
  rest_.remove_prefix(bytes);
}

void Lexer::SkipSpaceAndComment() {
  while (IsAnyOf(rest_, 0, " \t\f") || absl::StartsWith(rest_, kNoBreakSpace)) {
    Advance(rest_[0] == kNoBreakSpace[0] ? kNoBreakSpace.size() : 1);
  }
  if (absl::StartsWith(rest_, "#")) Advance(std::min(rest_.find('\n'), rest_.size()));
}

absl::StatusOr<Token> Lexer::Scan() {
  if (IsAnyOf(rest_, rest_[0] == '.' ? 1 : 0, "0123456789")) return ScanNumber();
  if (IsWordCharacter(rest_[0])) return Cut(Token::kName, SkipWhile(rest_, 0, IsWordCharacter));
  return rest_[0] == '"' ? ScanString() : ScanSymbol();
}

absl::StatusOr<Token> Lexer::ScanNumber() {
  const size_t whole = SkipWhile(rest_, 0, absl::ascii_isdigit);
  size_t end = whole;
  if (IsAnyOf(rest_, end, ".")) end = SkipWhile(rest_, end + 1, absl::ascii_isdigit);
  if (IsAnyOf(rest_, end, "eE")) {
    const size_t digits = end + 1 + IsAnyOf(rest_, end + 1, "+-");
    const size_t exponent_end = SkipWhile(rest_, digits, absl::ascii_isdigit);
    if (exponent_end > digits) end = exponent_end;
  }
  if (IsAnyOf(rest_, end, ".") || SkipWhile(rest_, end, IsWordCharacter) > end) {
    return Error(place_, "malformed number; write it like 12, 0.5 or 1e-6, and a matmul like 2*n");
  }
  return Cut(end == whole ? Token::kInteger : Token::kFloat, end);
}

absl::StatusOr<Token> Lexer::ScanString() {
  for (size_t at = 1; at < rest_.size() && rest_[at] != '\n'; ++at) {
    if (rest_[at] == '"') return Cut(Token::kString, at + 1);
    if (rest_[at] == '\\' && IsAnyOf(rest_, at + 1, "\\\"")) ++at;
  }
  return Error(place_, "this string does not end on its line");
}

absl::StatusOr<Token> Lexer::ScanSymbol() {
  for (const auto& [text, remedy] : kNearMisses) {
    if (absl::StartsWith(rest_, text)) return Error(place_, "unexpected '", text, "'; ", remedy);
  }
  for (absl::string_view symbol : kSymbols) {
    if (absl::StartsWith(rest_, symbol)) return Cut(Token::kSymbol, symbol.size());
  }
  const size_t bytes = SkipWhile(rest_.substr(0, 4), 1, IsUtf8Continuation);
  return Error(place_, "unexpected character '", absl::CHexEscape(rest_.substr(0, bytes)), "'",
               absl::ascii_isascii(rest_[0]) ? "" : "; only comments and strings may leave ASCII");
}

Token Lexer::Cut(Token::Kind kind, size_t bytes) {
  const Token token{kind, rest_.substr(0, bytes), place_};
  Advance(bytes);
  return token;
}

}  // namespace tilejit::text
