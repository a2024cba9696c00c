#include "backends/ascend/card/pto_headers.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

#include "backends/ascend/card/bundle.h"
#include "backends/ascend/card/process.h"
#include "ir/support/status.h"

namespace tilejit::ascend::card {
namespace {

using absl::StrContains;

// Empty if `text` has no `start`.
absl::string_view Between(absl::string_view text, absl::string_view start, absl::string_view end) {
  text.remove_prefix(std::min(text.find(start), text.size()));
  return text.substr(0, text.find(end));
}

// a2a3's ~TPipe must take back exactly the credits that no push has taken. Some revisions take a
// fixed number, and some forget that the first pushes, one for each slot, take none.
bool MiscountsCredits(absl::string_view ring) {
  const absl::string_view destructor = Between(ring, "~TPipe(", "};");
  return (StrContains(destructor, "allocate") && !StrContains(destructor, "tileIndex")) ||
         (StrContains(destructor, "numPushWait") && !StrContains(destructor, "SlotNum"));
}

}  // namespace

absl::StatusOr<PtoHeaders> PtoHeaders::Read(const std::string& include) {
  namespace fs = std::filesystem;
  PtoHeaders headers;
  headers.include_ = include;
  std::error_code error;
  for (fs::recursive_directory_iterator
           it(include + "/pto", fs::directory_options::follow_directory_symlink, error),
       end;
       !error && it != end; it.increment(error)) {
    if (std::error_code ignored; !it->is_regular_file(ignored)) continue;
    TJ_ASSIGN_OR_RETURN(headers.files_[it->path().lexically_relative(include)],
                        ReadWholeFile(it->path()));
  }
  if (error) return Refused("cannot list ", include, "/pto: ", error.message());
  return headers;
}

std::string PtoHeaders::Digests() const {
  std::string lines;
  for (const auto& [path, text] : files_) absl::StrAppend(&lines, Digest(text), " ", path, "\n");
  return lines;
}

absl::Status PtoHeaders::CheckFit(Chip chip) const {
  const auto unfit = [&](absl::string_view cause) {
    return Refused("the PTO-ISA headers in ", include_, "/pto are unfit for ", Name(chip), ": ",
                   cause, "; set PTO_ISA_ROOT to a checkout of pto-isa at v9.1.0, or at commit ",
                   "3186c381 or later");
  };
  const std::string ring = RingSource(chip);
  const bool has_meta = std::ranges::any_of(files_, [](const auto& file) {
    return StrContains(file.second, "PTO_SYNCALL_MIX_AIC_KERNEL_META");
  });
  if (!has_meta || (StrContains(ring, "struct TPipe") && !StrContains(ring, "IsNoSplit"))) {
    return unfit(
        "they are older than those of CANN 9.1, so a kernel that uses both the cube and the vector "
        "cores would fail to compile or compute wrong values");
  }
  if (chip == Chip::kA2A3 && MiscountsCredits(ring)) {
    return unfit("their ~TPipe miscounts its credits, which stalls the device with error 507018");
  }
  return absl::OkStatus();
}

bool PtoHeaders::A5RingStartsEmpty() const {
  const std::string ring = RingSource(Chip::kA5);
  const absl::string_view constructor = Between(ring, "explicit TPipe(", "~TPipe(");
  return !constructor.empty() && !StrContains(constructor, "free");
}

// Returns the file that defines TPipe, without its line comments.
std::string PtoHeaders::RingSource(Chip chip) const {
  const auto file = files_.find(absl::StrCat("pto/npu/", Name(chip), "/TPush.hpp"));
  std::string code;
  if (file == files_.end()) return code;
  for (absl::string_view line : absl::StrSplit(file->second, '\n')) {
    absl::StrAppend(&code, line.substr(0, line.find("//")), "\n");
  }
  return code;
}

}  // namespace tilejit::ascend::card
