#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_join.h"
#include "absl/strings/string_view.h"

namespace tilejit {

// Cuts tile IR and Ascend programs into words, numbers and signs. `#` starts a comment. It keeps
// the first error, and from then on acts as if the text had ended, so a parser need only look at
// status() when it is done.
class Scanner {
 public:
  // Words are made of letters, digits, `_` and `word_marks`.
  Scanner(absl::string_view text, absl::string_view file, absl::string_view word_marks = "");

  // Empty at the end.
  absl::string_view Peek() const { return token_; }
  absl::string_view Take();
  bool TakeIf(absl::string_view token);
  void Expect(absl::string_view token);

  absl::string_view TakeName(absl::string_view what = "a name");
  int64_t TakeInteger();
  float TakeFloat();

  // `names` are in the order of the enumerators.
  template <typename Enum>
  Enum TakeEnum(const auto& names) {
    const auto found = std::ranges::find(names, token_);
    if (found == std::end(names)) FailExpecting("one of " + absl::StrJoin(names, ", "));
    Take();
    return static_cast<Enum>(found == std::end(names) ? 0 : found - std::begin(names));
  }

  // Fails once the text has too many.
  void CountStatement();

  // These blame the token that Peek() shows.
  void Fail(absl::string_view message);
  void FailExpecting(absl::string_view what);

  int line() const { return line_; }
  const absl::Status& status() const { return status_; }

 private:
  void SkipBlanks();
  size_t TokenLength() const;
  template <typename Number>
  Number TakeNumber(absl::string_view what);

  absl::string_view rest_;
  absl::string_view file_;
  absl::string_view word_marks_;
  absl::string_view token_;
  const char* line_start_;
  int line_ = 1;
  int tokens_ = 0;
  int statements_ = 0;
  absl::Status status_;
};

}  // namespace tilejit
