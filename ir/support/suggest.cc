#include "ir/support/suggest.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace tilejit::ir {
namespace {

constexpr size_t kLongestWord = 64;

// Levenshtein distance, ignoring case.
size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = absl::ascii_tolower(letter) != absl::ascii_tolower(b[j - 1]);
      const size_t best = std::min({diagonal + replace, row[j] + 1, row[j - 1] + 1});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

std::string DidYouMean(absl::string_view word, const std::vector<absl::string_view>& known) {
  if (word.size() > kLongestWord) return "";
  size_t best = std::min<size_t>(word.size() / 2, 2) + 1;
  std::string hint;
  for (absl::string_view candidate : known) {
    if (candidate.size() > kLongestWord) continue;
    if (const size_t distance = EditDistance(word, candidate); distance < best) {
      best = distance;
      hint = absl::StrCat("; did you mean '", candidate, "'?");
    }
  }
  return hint;
}

}  // namespace tilejit::ir
