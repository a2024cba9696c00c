#include "cache/entry.h"

#define XXH_INLINE_ALL
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace tilejit::cache {
namespace {

constexpr absl::string_view kMagic = "tilejit cache entry ";
constexpr int kVersion = 1;
constexpr absl::string_view kEntrySuffix = ".entry";
constexpr absl::string_view kDraftSuffix = ".draft-";
constexpr size_t kDigestSize = 32;
constexpr size_t kEntryNameSize = kDigestSize + kEntrySuffix.size();

std::string Digest(absl::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrCat(absl::Hex(hash.high64, absl::kZeroPad16),
                      absl::Hex(hash.low64, absl::kZeroPad16));
}

absl::string_view TakeLine(absl::string_view& bytes) {
  const absl::string_view line = bytes.substr(0, bytes.find('\n'));
  bytes.remove_prefix(std::min(line.size() + 1, bytes.size()));
  return line;
}

}  // namespace

std::string EntryName(absl::string_view key) { return absl::StrCat(Digest(key), kEntrySuffix); }

bool IsEntryName(absl::string_view name) {
  return absl::ConsumeSuffix(&name, kEntrySuffix) && name.size() == kDigestSize &&
         std::ranges::all_of(name, absl::ascii_isxdigit);
}

std::string NewDraftName(absl::string_view entry_name) {
  static std::atomic<uint64_t> drafts = 0;
  // Containers that share a folder may all be process 1.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return absl::StrCat(entry_name, kDraftSuffix,
                      Digest(absl::StrCat(getpid(), " ", now, " ", drafts++)).substr(0, 16));
}

bool IsDraftName(absl::string_view name) {
  return IsEntryName(name.substr(0, kEntryNameSize)) &&
         absl::StartsWith(name.substr(kEntryNameSize), kDraftSuffix);
}

std::string EncodeEntry(absl::string_view key, absl::string_view value) {
  const std::string body = absl::StrCat(key.size(), "\n", key, value);
  return absl::StrCat(kMagic, kVersion, "\n", Digest(body), "\n", body);
}

Entry DecodeEntry(absl::string_view name, absl::string_view bytes) {
  absl::string_view format = TakeLine(bytes);
  int version;
  if (!absl::ConsumePrefix(&format, kMagic) || !absl::SimpleAtoi(format, &version)) {
    return {Health::kDamaged};
  }
  if (version != kVersion) return {Health::kOtherFormat};
  const absl::string_view checksum = TakeLine(bytes);
  size_t key_size;
  if (checksum != Digest(bytes) || !absl::SimpleAtoi(TakeLine(bytes), &key_size) ||
      key_size > bytes.size() || name != EntryName(bytes.substr(0, key_size))) {
    return {Health::kDamaged};
  }
  return {Health::kSound, std::string(bytes.substr(0, key_size)),
          std::string(bytes.substr(key_size))};
}

}  // namespace tilejit::cache
