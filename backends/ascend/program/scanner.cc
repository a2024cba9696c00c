#include "backends/ascend/program/scanner.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"

#include "ir/support/status.h"

namespace tilejit::ascend {
namespace {

// Either takes hundreds of times more memory than its text.
constexpr int kMaxStatementsInText = 1 << 18;
constexpr int kMaxTokens = 1 << 22;

size_t TokenLength(absl::string_view text) {
  if (text.empty()) return 0;
  const bool number = absl::ascii_isdigit(text[0]);
  size_t length = 0;
  for (; length < text.size(); ++length) {
    const char c = text[length];
    const bool in_number =
        number && (c == '.' || ((c == '+' || c == '-') && text[length - 1] == 'e'));
    if (!absl::ascii_isalnum(c) && c != '_' && !in_number) break;
  }
  if (length > 0) return length;
  for (absl::string_view sign : {"<=", ">=", "==", "!=", "&&", "||"}) {
    if (absl::StartsWith(text, sign)) return sign.size();
  }
  return 1;
}

}  // namespace

Scanner::Scanner(absl::string_view text, absl::string_view file)
    : rest_(text), file_(file), line_start_(text.data()) {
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

absl::string_view Scanner::Take() {
  const absl::string_view taken = token_;
  SkipBlanks();
  token_ = rest_.substr(0, TokenLength(rest_));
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
  status_ = BadInput(file_, ":", line_, ":", token_.data() - line_start_ + 1, ": ", message);
  token_ = rest_ = "";
}

void Scanner::FailExpecting(absl::string_view what) {
  const std::string found = absl::StrCat("'", absl::CHexEscape(token_.substr(0, 40)), "'");
  Fail(absl::StrCat("expected ", what, ", found ", token_.empty() ? "the end of the text" : found));
}

}  // namespace tilejit::ascend
