#include "ir/tile/scanner.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

#include "ir/support/status.h"

namespace tilejit::ir::tile {

Scanner::Scanner(absl::string_view text, absl::string_view file)
    : text_(absl::StripPrefix(text, "\xEF\xBB\xBF")), file_(file) {
  Advance();
}

void Scanner::Advance() {
  const auto at = [this](size_t index) { return index < text_.size() ? text_[index] : '\0'; };
  for (bool comment = false; position_ < text_.size(); ++position_) {
    const char c = text_[position_];
    comment = (comment || c == '#') && c != '\n';
    if (!comment && !absl::ascii_isspace(c)) break;
    if (c == '\n') {
      ++line_;
      line_start_ = position_ + 1;
    }
  }
  const size_t start = position_;
  const auto in_word = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
  const bool signed_word = (at(start) == '-' || at(start) == '%') && in_word(at(start + 1));
  const bool numeric = absl::ascii_isdigit(at(start + (at(start) == '-')));
  if (position_ < text_.size()) ++position_;
  if (signed_word || in_word(at(start))) {
    const auto exponent_sign = [&] {
      return numeric && at(position_ - 1) == 'e' && (at(position_) == '-' || at(position_) == '+');
    };
    while (in_word(at(position_)) || exponent_sign()) ++position_;
  }
  token_ = text_.substr(start, position_ - start);
}

absl::string_view Scanner::Take() {
  const absl::string_view token = token_;
  if (status_.ok()) Advance();
  return token;
}

bool Scanner::Accept(absl::string_view token) { return token_ == token && !Take().empty(); }

void Scanner::Expect(absl::string_view token) {
  if (!Accept(token)) Expected(absl::StrCat("'", token, "'"));
}

absl::string_view Scanner::TakeName(absl::string_view what) {
  if (token_.empty() || !(absl::ascii_isalpha(token_[0]) || token_[0] == '_')) Expected(what);
  return Take();
}

int64_t Scanner::TakeInteger() {
  int64_t number = 0;
  if (!absl::SimpleAtoi(token_, &number)) Expected("a whole number");
  Take();
  return number;
}

void Scanner::Expected(absl::string_view what) {
  Fail(absl::StrCat("expected ", what, ", but found ",
                    token_.empty()
                        ? "the end of the text"
                        : absl::StrCat("'", absl::CHexEscape(token_.substr(0, 64)), "'")));
}

void Scanner::Fail(absl::string_view message) {
  if (!status_.ok()) return;
  const size_t column = position_ - token_.size() - line_start_ + 1;
  status_ = BadInput(file_, file_.empty() ? "" : ":", line_, ":", column, ": ", message);
  token_ = {};
}

}  // namespace tilejit::ir::tile
