#include <algorithm>
#include <filesystem>
#include <iostream>
#include <optional>
#include <ranges>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "cache/folder.h"
#include "cache/prune.h"
#include "cache/settings.h"
#include "engine/build_id.h"
#include "engine/compile/compiler.h"
#include "frontends/cli/cache_diff.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/print.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

constexpr size_t kShownOfName = 12;

// What a key holds, and the word that `ls` shows for it.
constexpr std::pair<absl::string_view, const char*> kTraits[] = {
    {" sliced,", "sliced"},
    {",packed=", "packed"},
    {engine::kLatestToolchain, "only the name of its latest toolchain"},
    {"\ntune: 1", "tuned"},
    {"\nbatch_invariant: 1", "batch-invariant"}};

// The writable cache. One that nothing has written yet has no folder and no files.
struct OpenCache {
  cache::Settings settings;
  std::optional<cache::Folder> folder;
  std::vector<cache::File> entries;  // The latest used first.
  int64_t drafts = 0;

  const std::string& path() const { return folder ? folder->path() : settings.folder; }
};

absl::StatusOr<OpenCache> Open(const Arguments& arguments) {
  OpenCache open;
  TJ_ASSIGN_OR_RETURN(open.settings, cache::ResolveSettings(arguments.engine.cache_dir, "",
                                                            arguments.engine.cache_max_bytes));
  if (open.settings.folder.empty()) return BadInput("no cache folder is set; give --cache-dir");
  auto folder = cache::Folder::Open(open.settings.folder, cache::Folder::IfMissing::kFail);
  if (absl::IsNotFound(folder.status())) {
    PrintMessage("note", folder.status().message());
    return open;
  }
  TJ_RETURN_IF_ERROR(folder.status());
  TJ_ASSIGN_OR_RETURN(const std::vector<cache::File> files, folder->List());
  open.folder.emplace(*std::move(folder));
  for (const cache::File& file : std::views::reverse(files)) {
    if (cache::IsEntryName(file.name)) open.entries.push_back(file);
  }
  open.drafts = std::ssize(files) - std::ssize(open.entries);
  return open;
}

std::string Entries(int64_t count) {
  return absl::StrCat(count, count == 1 ? " entry" : " entries");
}

std::string ShownBytes(int64_t bytes) {
  const int power = bytes >> 30 ? 3 : bytes >> 20 ? 2 : 1;
  return absl::StrFormat("%.1f %ciB", bytes / static_cast<double>(1 << 10 * power), " KMG"[power]);
}

std::string Ago(std::chrono::system_clock::time_point time) {
  const int64_t minutes = (std::chrono::system_clock::now() - time) / std::chrono::minutes(1);
  if (minutes < 120) return absl::StrCat(std::max<int64_t>(minutes, 0), " min ago");
  return minutes < 48 * 60 ? absl::StrCat(minutes / 60, " h ago")
                           : absl::StrCat(minutes / (24 * 60), " d ago");
}

const char* Describe(cache::Health health) {
  switch (health) {
    case cache::Health::kSound:
      return "sound";
    case cache::Health::kDamaged:
      return "damaged";
    case cache::Health::kOtherFormat:
      return "in another version's format";
    case cache::Health::kUntrusted:
      return "writable by another user";
    case cache::Health::kUnreadable:
      return "unreadable";
    case cache::Health::kMissing:
      break;
  }
  return "gone";
}

// The cells for an entry's build, back end and contents, from the lines of its key.
std::vector<std::string> Summary(absl::string_view key) {
  std::string build, backend;
  std::vector<std::string> contents;
  for (absl::string_view line : absl::StrSplit(key, '\n')) {
    if (absl::ConsumePrefix(&line, "build: ")) {
      build = line == engine::kBuildId ? "this" : std::string(line.substr(0, 8));
    } else if (absl::ConsumePrefix(&line, "backend: ")) {
      // The kind and the level. `diff` shows the rest.
      backend = std::string(line.substr(0, line.find(' ', line.find(' ') + 1)));
    } else if (absl::StartsWith(line, "exchange ")) {
      contents.emplace_back(line.substr(0, line.find(',')));
    } else if (absl::ConsumePrefix(&line, "dim ")) {
      contents.emplace_back(line);
    } else if (absl::StartsWith(line, "output ")) {
      contents.emplace_back(line.substr(0, line.find(" =")));
    }
  }
  for (const auto& [mark, word] : kTraits) {
    if (absl::StrContains(key, mark)) contents.emplace_back(word);
  }
  return {build, backend, absl::StrJoin(contents, ", ")};
}

absl::StatusOr<cache::Entry> FindEntry(const OpenCache& open, const std::string& start) {
  const auto matches = [&](const cache::File& file) { return absl::StartsWith(file.name, start); };
  if (const int64_t found = std::ranges::count_if(open.entries, matches); found != 1) {
    return BadInput("'", start, "' is the start of ", Entries(found), " in ", open.path(),
                    "; give a name that 'tilejit cache ls' shows");
  }
  cache::Entry entry = open.folder->Read(std::ranges::find_if(open.entries, matches)->name);
  if (entry.health != cache::Health::kSound) {
    return BadInput("entry ", start, " is ", Describe(entry.health));
  }
  return entry;
}

absl::StatusOr<std::vector<NamedEntry>> ReadAll(Arguments arguments, const std::string& folder) {
  arguments.engine.cache_dir = folder;
  TJ_ASSIGN_OR_RETURN(const OpenCache open, Open(arguments));
  std::vector<NamedEntry> all;
  for (const cache::File& file : open.entries) {
    cache::Entry entry = open.folder->Read(file.name);
    if (entry.health != cache::Health::kSound) continue;
    const std::vector<std::string> cells = Summary(entry.key);
    all.push_back(
        {file.name.substr(0, kShownOfName), cells[1] + ", " + cells[2], std::move(entry)});
  }
  return all;
}

}  // namespace

absl::Status CacheList(const Arguments& arguments) {
  TJ_ASSIGN_OR_RETURN(const OpenCache open, Open(arguments));
  Table table = {{"entry", "size", "used", "build", "back end", "contents"}};
  int64_t bytes = 0;
  for (const cache::File& file : open.entries) {
    const cache::Entry entry = open.folder->Read(file.name);
    std::vector<std::string> row = Summary(entry.key);
    if (entry.health != cache::Health::kSound) row.back() = Describe(entry.health);
    row.insert(row.begin(),
               {file.name.substr(0, kShownOfName), ShownBytes(file.bytes), Ago(file.last_used)});
    table.push_back(std::move(row));
    bytes += file.bytes;
  }
  if (!open.entries.empty()) PrintTable(table);
  std::cout << Entries(std::ssize(open.entries)) << " in " << open.path() << ": "
            << ShownBytes(bytes) << " of " << ShownBytes(open.settings.max_bytes) << ".\n";
  return absl::OkStatus();
}

absl::Status CacheVerify(const Arguments& arguments) {
  TJ_ASSIGN_OR_RETURN(const OpenCache open, Open(arguments));
  int64_t sound = 0, bad = 0;
  for (const cache::File& file : open.entries) {
    using enum cache::Health;
    const cache::Health health = open.folder->Read(file.name).health;
    sound += health == kSound;
    bad += health == kDamaged || health == kUntrusted || health == kUnreadable;
    if (health != kSound) std::cout << file.name << " is " << Describe(health) << ".\n";
  }
  std::cout << Entries(sound) << " sound, " << bad << " bad and " << Count(open.drafts, "draft")
            << " in " << open.path() << ".\n";
  if (bad == 0) return absl::OkStatus();
  return absl::DataLossError("bad entries are misses; 'tilejit cache prune' removes them");
}

absl::Status CachePrune(const Arguments& arguments) {
  TJ_ASSIGN_OR_RETURN(const OpenCache open, Open(arguments));
  const cache::PruneRules rules{.max_bytes = arguments.cache_size.value_or(open.settings.max_bytes),
                                .verify = true};
  TJ_ASSIGN_OR_RETURN(const cache::Pruned pruned,
                      open.folder ? cache::Prune(*open.folder, rules) : cache::Pruned());
  std::cout << "Removed " << Count(pruned.drafts, "draft") << ", " << Entries(pruned.unsound)
            << " of no use and " << pruned.evicted << " past the size. Left in " << open.path()
            << ": " << Entries(pruned.entries_left) << ", " << ShownBytes(pruned.bytes_left)
            << ".\n";
  return absl::OkStatus();
}

absl::Status CacheDiff(const Arguments& arguments) {
  const std::vector<std::string>& given = arguments.entries;
  if (given.empty()) {
    TJ_ASSIGN_OR_RETURN(const auto entries, ReadAll(arguments, arguments.engine.cache_dir));
    PrintRebuilds(entries);
  } else if (std::filesystem::is_directory(given[0]) || std::filesystem::is_directory(given[1])) {
    for (const std::string& folder : given) {
      if (!std::filesystem::is_directory(folder)) return BadInput(folder, " is not a folder");
    }
    TJ_ASSIGN_OR_RETURN(const auto first, ReadAll(arguments, given[0]));
    TJ_ASSIGN_OR_RETURN(const auto second, ReadAll(arguments, given[1]));
    PrintCacheDiff(first, second);
  } else {
    TJ_ASSIGN_OR_RETURN(const OpenCache open, Open(arguments));
    TJ_ASSIGN_OR_RETURN(const cache::Entry first, FindEntry(open, given[0]));
    TJ_ASSIGN_OR_RETURN(const cache::Entry second, FindEntry(open, given[1]));
    PrintEntryDiff(first, second);
  }
  return absl::OkStatus();
}

}  // namespace tilejit::cli
