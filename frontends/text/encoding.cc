#include "frontends/text/encoding.h"

#include <iconv.h>

#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

#include "ir/support/status.h"

namespace tilejit::text {
namespace {

// Takes the byte order from the mark. Gives nullopt for text that is malformed.
std::optional<std::string> FromUtf16(absl::string_view bytes) {
  const iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1)) return std::nullopt;
  const absl::Cleanup closer = [converter] { iconv_close(converter); };
  std::string text(bytes.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  if (iconv(converter, &from, &unread, &to, &room) != 0) return std::nullopt;
  text.resize(text.size() - room);
  return text;
}

}  // namespace

absl::StatusOr<std::string> DecodeText(absl::string_view bytes, absl::string_view file,
                                       size_t max_bytes) {
  if (bytes.size() > max_bytes) {
    const bool in_mib = max_bytes % (1 << 20) == 0;
    return BadInput(file, ":1:1: this kind of text may have at most ",
                    in_mib ? max_bytes >> 20 : max_bytes, in_mib ? " MiB" : " bytes",
                    ", and this has ", bytes.size(), " bytes");
  }
  const bool is_utf16 = absl::StartsWith(bytes, "\xFF\xFE") || absl::StartsWith(bytes, "\xFE\xFF");
  const std::optional<std::string> text = is_utf16 ? FromUtf16(bytes) : std::string(bytes);
  if (!text) return BadInput(file, ":1:1: its UTF-16 cannot be decoded; save it as UTF-8");
  if (absl::StrContains(*text, '\0')) {
    return BadInput(file, ":1:1: this is not a text file in UTF-8 or UTF-16: it holds zero bytes; ",
                    "save it as UTF-8, or as UTF-16 with a byte order mark");
  }
  return absl::StrReplaceAll(absl::StripPrefix(*text, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace tilejit::text
