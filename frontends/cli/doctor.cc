#include <iostream>
#include <string>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "backends/ascend/card/card.h"
#include "backends/ascend/card/toolchain.h"
#include "cache/settings.h"
#include "engine/targets.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/doctor/self_test.h"
#include "frontends/cli/print.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

// Which git bisect skips.
template <typename... Parts>
absl::Status CannotTell(const Parts&... parts) {
  return absl::CancelledError(absl::StrCat("cannot tell: ", parts...));
}

void PrintFacts(absl::string_view lines) {
  for (absl::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    std::cout << "  " << line << "\n";
  }
}

absl::Status ExamineHostTarget(const engine::Options& options) {
  const auto backend = engine::MakeBackend(options);
  std::cout << Name(options.target) << (backend.ok() ? ": ready\n" : ": not ready\n");
  if (!backend.ok()) {
    PrintFacts(absl::StrCat("missing: ", backend.status().message()));
    return CannotTell(Name(options.target), " is not ready");
  }
  if (options.target == engine::Target::kCpu) PrintFacts((*backend)->Fingerprint());
  return absl::OkStatus();
}

absl::Status TestCard(ascend::Chip chip, engine::Options options, const Arguments& arguments) {
  const std::string cache = cache::DefaultFolder();
  options.failure_dir = engine::FailureFolder(options, cache);
  std::cout << "  self-test: compiling and running" << std::endl;
  doctor::Findings found;
  const absl::Status ran =
      doctor::SelfTest(chip, options, arguments.only, arguments.repeats, found);
  for (const auto& [probe, mismatch] : found.mismatches) {
    std::cout << "  WRONG in " << mismatch.repeats << " of " << arguments.repeats << ": " << probe
              << ": " << mismatch.first << "\n";
  }
  if (absl::IsAborted(ran)) return absl::DataLossError(ran.message());
  if (!found.mismatches.empty()) {
    return absl::DataLossError(absl::StrCat(Count(found.mismatches.size(), "probe"),
                                            " went wrong on ", Name(chip),
                                            "; --only NAME runs some of them"));
  }
  if (!ran.ok()) return CannotTell(ran.message());
  if (found.instructions + found.assumptions == 0) {
    return CannotTell("no probe's name holds '", arguments.only, "'");
  }
  std::cout << "  self-test: passed " << Count(found.instructions, "probe")
            << " of instructions and " << found.assumptions << " of assumptions, "
            << Count(arguments.repeats, "time")
            << " each\n  not probed one by one: " << absl::StrJoin(found.untested, ", ") << "\n";
  return absl::OkStatus();
}

// `required` is whether it was asked for by name.
absl::Status ExamineCard(ascend::Chip chip, const engine::Options& options, bool required,
                         const Arguments& arguments) {
  TJ_ASSIGN_OR_RETURN(const auto settings, ascend::card::ReadSettings());
  const auto toolchain = ascend::card::Toolchain::Find(chip, settings);
  const auto card = ascend::card::Card::Open(chip, settings, std::nullopt);
  std::cout << Name(chip)
            << (card.ok() && toolchain.ok() ? ": ready\n"
                : card.ok()                 ? ": runs only what is in the cache\n"
                : toolchain.ok()            ? ": can only fill the cache\n"
                                            : ": not ready\n");
  PrintFacts(toolchain.ok()
                 ? absl::StrCat("ccec: ", toolchain->compiler(),
                                "\npto-isa: ", toolchain->headers(), "\n", toolchain->key())
                 : absl::StrCat("missing: ", toolchain.status().message()));
  PrintFacts(card.ok() ? (*card)->Describe() : absl::StrCat("missing: ", card.status().message()));
  if (card.ok() && toolchain.ok()) return TestCard(chip, options, arguments);
  return required ? CannotTell("the self-test needs a card and the toolchain") : absl::OkStatus();
}

}  // namespace

absl::Status Doctor(const Arguments& arguments) {
  absl::Status verdict;
  for (engine::Target target : engine::kAllTargets) {
    if (arguments.only_target.value_or(target) != target) continue;
    const engine::Options options{.target = target, .cores = arguments.engine.cores};
    const bool required = arguments.only_target.has_value();
    if (const auto chip = ascend::FromName<ascend::Chip>(Name(target))) {
      verdict.Update(ExamineCard(*chip, options, required, arguments));
    } else if (const absl::Status ready = ExamineHostTarget(options); required) {
      verdict = ready;
    }
  }
  return verdict;
}

}  // namespace tilejit::cli
