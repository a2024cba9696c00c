#include "cache/entry.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace tilejit::cache {
namespace {

constexpr absl::string_view kFormat = "tilejit cache entry 1\n";
constexpr size_t kDigestSize = 32;

std::string Digest(absl::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrCat(absl::Hex(hash.high64, absl::kZeroPad16),
                      absl::Hex(hash.low64, absl::kZeroPad16));
}

std::string KeyField(absl::string_view key) { return absl::StrCat(key.size(), "\n", key); }

}  // namespace

std::string EntryName(absl::string_view key) { return Digest(key) + ".entry"; }

std::string EncodeEntry(absl::string_view key, absl::string_view value) {
  const std::string body = absl::StrCat(KeyField(key), value);
  return absl::StrCat(kFormat, Digest(body), "\n", body);
}

std::optional<absl::string_view> DecodeEntry(absl::string_view key, absl::string_view entry) {
  if (!absl::ConsumePrefix(&entry, kFormat)) return std::nullopt;
  const absl::string_view checksum = entry.substr(0, kDigestSize);
  entry.remove_prefix(checksum.size());
  if (!absl::ConsumePrefix(&entry, "\n") || Digest(entry) != checksum) return std::nullopt;
  if (!absl::ConsumePrefix(&entry, KeyField(key))) return std::nullopt;
  return entry;
}

}  // namespace tilejit::cache
