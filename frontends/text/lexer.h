#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

#include "ir/graph/graph.h"
#include "ir/support/status.h"

namespace tilejit::text {

struct Token {
  enum Kind : uint8_t { kName, kInteger, kFloat, kString, kSymbol, kEnd };
  Kind kind;
  absl::string_view text;  // As written: a string keeps its quotes and escapes.
  ir::Place place;
};

// Cuts decoded text into statements, and serves the tokens of one statement at a time. A statement
// ends with its line, unless a bracket is open.
class Lexer {
 public:
  Lexer(absl::string_view text, absl::string_view file) : rest_(text), file_(file) {}

  // Moves on to the next statement. Returns false at the end of the text.
  absl::StatusOr<bool> NextStatement();

  // Past the statement's last token, both give a kEnd.
  const Token& Peek(int ahead = 0) const;
  const Token& Take();
  // Takes the next token if it is the name or symbol `text`.
  bool TakeIf(absl::string_view text);
  absl::Status Expect(absl::string_view text);
  absl::StatusOr<Token> ExpectName(absl::string_view what);
  // Takes a string, and returns what it stands for.
  absl::StatusOr<std::string> ExpectString(absl::string_view what);

  // "expected <what>, found <the next token>".
  absl::Status Expected(absl::string_view what) const;
  template <typename... Parts>
  absl::Status Error(ir::Place place, const Parts&... parts) const {
    return BadInput(file_, ":", place.line, ":", place.column, ": ", parts...);
  }

 private:
  void Advance(size_t bytes);
  void SkipSpaceAndComment();
  absl::StatusOr<Token> Scan();
  absl::StatusOr<Token> ScanNumber();
  absl::StatusOr<Token> ScanString();
  absl::StatusOr<Token> ScanSymbol();
  Token Cut(Token::Kind kind, size_t bytes);

  absl::string_view rest_;
  absl::string_view file_;
  ir::Place place_{1, 1};
  std::vector<Token> tokens_;
  size_t next_ = 0;
};

}  // namespace tilejit::text
