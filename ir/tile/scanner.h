#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace tilejit::ir::tile {

// The tokens of tile IR text: words (names, numbers and %values) and single marks. `#` starts a
// comment. After the first error there are no more tokens, so a parser need not check each step.
class Scanner {
 public:
  Scanner(absl::string_view text, absl::string_view file);

  const absl::Status& status() const { return status_; }
  // Empty at the end of the text.
  absl::string_view Peek() const { return token_; }
  int line() const { return line_; }

  absl::string_view Take();
  bool Accept(absl::string_view token);
  void Expect(absl::string_view token);
  absl::string_view TakeName(absl::string_view what);
  int64_t TakeInteger();
  // Reports "expected `what`" at the next token.
  void Expected(absl::string_view what);
  void Fail(absl::string_view message);

 private:
  void Advance();

  absl::string_view text_;
  absl::string_view file_;
  absl::string_view token_;
  size_t position_ = 0;
  size_t line_start_ = 0;
  int line_ = 1;
  absl::Status status_;
};

}  // namespace tilejit::ir::tile
