#include "ir/support/scanner.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

#include "ir/support/status.h"

namespace tilejit {
namespace {

// A parsed statement or token takes hundreds of times more memory than its text.
constexpr int kMaxStatementsInText = 1 << 18;
constexpr int kMaxTokens = 1 << 22;

}  // namespace

Scanner::Scanner(absl::string_view text, absl::string_view file, absl::string_view word_marks)
    : rest_(absl::StripPrefix(text, "\xEF\xBB\xBF")),
      file_(file),
      word_marks_(word_marks),
      line_start_(rest_.data()) {
  Take();
}

void Scanner::SkipBlanks() {
  while (!rest_.empty() && (absl::ascii_isspace(rest_[0]) || rest_[0] == '#')) {
    if (rest_[0] == '\n') {
      ++line_;
      line_start_ = rest_.data() + 1;
    }
    rest_.remove_prefix(rest_[0] == '#' ? std::min(rest_.find('\n'), rest_.size()) : 1);
  }
}

size_t Scanner::TokenLength() const {
  if (rest_.empty()) return 0;
  const bool number = absl::ascii_isdigit(rest_[0]);
  size_t length = 0;
  for (; length < rest_.size(); ++length) {
    const char c = rest_[length];
    const bool in_number =
        number && (c == '.' || ((c == '+' || c == '-') && rest_[length - 1] == 'e'));
    const bool in_word = absl::ascii_isalnum(c) || c == '_' || absl::StrContains(word_marks_, c);
    if (!in_word && !in_number) break;
  }
  if (length > 0) return length;
  for (absl::string_view sign : {"<=", ">=", "==", "!=", "&&", "||"}) {
    if (absl::StartsWith(rest_, sign)) return sign.size();
  }
  return 1;
}

absl::string_view Scanner::Take() {
  const absl::string_view taken = token_;
  SkipBlanks();
  token_ = rest_.substr(0, TokenLength());
  rest_.remove_prefix(token_.size());
  if (!token_.empty() && ++tokens_ > kMaxTokens) {
    Fail(absl::StrCat("a program may have at most ", kMaxTokens, " words and signs; split it"));
  }
  return taken;
}

void Scanner::CountStatement() {
  if (++statements_ <= kMaxStatementsInText) return;
  Fail(absl::StrCat("a program may have at most ", kMaxStatementsInText, " statements; split it"));
}

bool Scanner::TakeIf(absl::string_view token) {
  if (token_ != token) return false;
  Take();
  return true;
}

void Scanner::Expect(absl::string_view token) {
  if (!TakeIf(token)) FailExpecting(absl::StrCat("'", token, "'"));
}

absl::string_view Scanner::TakeName(absl::string_view what) {
  if (token_.empty() || !(absl::ascii_isalpha(token_[0]) || token_[0] == '_')) FailExpecting(what);
  return Take();
}

template <typename Number>
Number Scanner::TakeNumber(absl::string_view what) {
  const bool negative = TakeIf("-");
  const std::string text = absl::StrCat(negative ? "-" : "", token_);
  Number value = 0;
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) FailExpecting(what);
  Take();
  return value;
}

int64_t Scanner::TakeInteger() { return TakeNumber<int64_t>("a 64-bit integer"); }

float Scanner::TakeFloat() { return TakeNumber<float>("a number that fits f32"); }

void Scanner::Fail(absl::string_view message) {
  if (!status_.ok()) return;
  status_ = BadInput(file_, file_.empty() ? "" : ":", line_, ":", token_.data() - line_start_ + 1,
                     ": ", message);
  token_ = rest_ = "";
}

void Scanner::FailExpecting(absl::string_view what) {
  const std::string found = absl::StrCat("'", absl::CHexEscape(token_.substr(0, 40)), "'");
  Fail(absl::StrCat("expected ", what, ", found ", token_.empty() ? "the end of the text" : found));
}

}  // namespace tilejit
