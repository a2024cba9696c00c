#include "cache/settings.h"

#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace tilejit::cache {
namespace {

std::string Variable(const char* name) {
  const char* value = secure_getenv(name);
  return value ? value : "";
}

std::string Absolute(const std::string& path) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  return error ? path : absolute.string();
}

}  // namespace

std::string DefaultFolder() {
  if (std::string folder = Variable("TILEJIT_CACHE_DIR"); !folder.empty()) return folder;
  // The XDG specification has a relative path ignored.
  if (const std::string base = Variable("XDG_CACHE_HOME"); absl::StartsWith(base, "/")) {
    return base + "/tilejit";
  }
  const std::string home = Variable("HOME");
  return home.empty() ? "" : home + "/.cache/tilejit";
}

absl::StatusOr<Settings> ResolveSettings(const std::string& folder, const std::string& layers,
                                         int64_t max_bytes) {
  Settings settings{.folder = Absolute(folder.empty() ? DefaultFolder() : folder)};
  const std::string list = layers.empty() ? Variable("TILEJIT_CACHE_LAYERS") : layers;
  for (absl::string_view layer : absl::StrSplit(list, ':', absl::SkipEmpty())) {
    settings.layers.push_back(Absolute(std::string(layer)));
  }
  if (max_bytes < 0) {
    return absl::InvalidArgumentError(absl::StrCat("the cache cannot be limited to ", max_bytes,
                                                   " bytes; give a size, or 0 for the default"));
  }
  if (max_bytes > 0) {
    settings.max_bytes = max_bytes;
  } else if (const std::string text = Variable("TILEJIT_CACHE_SIZE"); !text.empty()) {
    const absl::StatusOr<int64_t> size = ParseSize(text);
    if (!size.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("TILEJIT_CACHE_SIZE: ", size.status().message()));
    }
    settings.max_bytes = *size;
  }
  return settings;
}

absl::StatusOr<int64_t> ParseSize(absl::string_view text) {
  const std::string upper = absl::AsciiStrToUpper(text);
  absl::string_view digits = absl::StripSuffix(absl::StripSuffix(upper, "B"), "I");
  const size_t unit = digits.empty() ? digits.npos : absl::string_view("KMGT").find(digits.back());
  const int shift = unit == digits.npos ? 0 : 10 * (static_cast<int>(unit) + 1);
  if (shift > 0) digits.remove_suffix(1);
  int64_t count;
  if (!absl::SimpleAtoi(digits, &count) || count < 0 || count > INT64_MAX >> shift) {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", text, "' is not a size; give a whole number of bytes, or one such as 512M or 2G"));
  }
  return count << shift;
}

}  // namespace tilejit::cache
