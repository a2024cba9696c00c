#include "backends/ascend/card/bundle.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "ir/support/status.h"

namespace tilejit::ascend::card {
namespace {

// Each file follows as "<name> <size>\n<bytes>".
constexpr absl::string_view kBundleHeader = "tilejit card code 1\n";

}  // namespace

absl::StatusOr<Bundle> Bundle::Unpack(absl::string_view bytes) {
  if (!absl::ConsumePrefix(&bytes, kBundleHeader)) return BadInput("this is not code for a card");
  Bundle bundle;
  while (!bytes.empty()) {
    const absl::string_view line = bytes.substr(0, bytes.find('\n'));
    bytes.remove_prefix(std::min(line.size() + 1, bytes.size()));
    const std::pair<absl::string_view, absl::string_view> words = absl::StrSplit(line, ' ');
    size_t size;
    if (!absl::SimpleAtoi(words.second, &size) || size > bytes.size() ||
        words.first.find('/') != line.npos) {
      return BadInput("the code for a card is damaged");
    }
    bundle.Add(words.first, std::string(bytes.substr(0, size)));
    bytes.remove_prefix(size);
  }
  return bundle;
}

std::string Bundle::Pack() const {
  std::string bytes(kBundleHeader);
  for (const auto& [name, text] : files)
    absl::StrAppend(&bytes, name, " ", text.size(), "\n", text);
  return bytes;
}

void Bundle::Add(absl::string_view name, std::string bytes) {
  files.push_back({std::string(name), std::move(bytes)});
}

const std::string* Bundle::Find(absl::string_view name, absl::string_view suffix) const {
  const auto file = std::ranges::find(files, absl::StrCat(name, suffix), &Listing::file_name);
  return file == files.end() ? nullptr : &file->text;
}

std::string Digest(absl::string_view bytes) {
  const auto [low, high] = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrCat(absl::Hex(high, absl::kZeroPad16), absl::Hex(low, absl::kZeroPad16));
}

// The runtime reads a number at the end of an entry's name as its tiling key.
std::string SymbolOf(absl::string_view kernel, absl::string_view source) {
  return absl::StrCat(kernel, "_h", Digest(source).substr(0, 8), "_0");
}

}  // namespace tilejit::ascend::card
