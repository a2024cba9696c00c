#include "frontends/cli/cache_diff.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "backends/ascend/card/bundle.h"
#include "engine/compile/compiler.h"
#include "frontends/cli/print.h"

namespace tilejit::cli {
namespace {

using ascend::card::Bundle;
using ByCall = std::map<std::string, std::vector<const NamedEntry*>>;

constexpr size_t kMostHeadersShown = 20;

// The key, less the lines on what built the code: all before the target's, and the back end's.
std::string CallOf(absl::string_view key) {
  key.remove_prefix(key.find("\ntarget: ") + 1);
  std::string call;
  for (absl::string_view line : absl::StrSplit(key, '\n')) {
    if (!absl::StartsWith(line, "backend: ")) absl::StrAppend(&call, line, "\n");
  }
  return call;
}

ByCall GroupByCall(absl::Span<const NamedEntry> entries) {
  ByCall groups;
  for (const NamedEntry& named : entries) {
    if (absl::StartsWith(named.entry.key, engine::kLatestToolchain)) continue;
    groups[CallOf(named.entry.key)].push_back(&named);
  }
  return groups;
}

void AddKeyRows(absl::string_view first_key, absl::string_view second_key, Table& table) {
  const std::vector<std::string> first = absl::StrSplit(first_key, '\n');
  const std::vector<std::string> second = absl::StrSplit(second_key, '\n');
  for (const auto& [sign, own, other] :
       {std::tuple("-", &first, &second), {"+", &second, &first}}) {
    for (const std::string& line : *own) {
      if (std::ranges::count(*other, line) == 0) table.push_back({sign, line});
    }
  }
}

void AddHeaderRows(const Bundle& first, const Bundle& second, Table& table) {
  std::map<absl::string_view, std::pair<absl::string_view, absl::string_view>> digests;
  for (const Bundle* bundle : {&first, &second}) {
    const std::string* list = bundle->Find(Bundle::kHeaders);
    if (list == nullptr) return;
    for (absl::string_view line : absl::StrSplit(*list, '\n', absl::SkipEmpty())) {
      const std::pair<absl::string_view, absl::string_view> parts =
          absl::StrSplit(line, absl::MaxSplits(' ', 1));
      (bundle == &first ? digests[parts.second].first : digests[parts.second].second) = parts.first;
    }
  }
  size_t changed = 0;
  for (const auto& [path, both] : digests) {
    if (both.first == both.second || ++changed > kMostHeadersShown) continue;
    table.push_back({"*", absl::StrCat("header ", path,
                                       both.first.empty()    ? " is new"
                                       : both.second.empty() ? " is gone"
                                                             : " has changed")});
  }
  if (changed > kMostHeadersShown) {
    table.push_back({"*", "and " + Count(changed - kMostHeadersShown, "more header")});
  }
}

void AddKernelRows(const Bundle& first, const Bundle& second, Table& table) {
  std::set<absl::string_view> kernels;
  for (const Bundle* bundle : {&first, &second}) {
    for (const Listing& file : bundle->files) {
      absl::string_view name = file.file_name;
      if (absl::ConsumeSuffix(&name, Bundle::kBinary)) kernels.insert(name);
    }
  }
  int64_t same = 0;
  for (absl::string_view kernel : kernels) {
    const auto differ = [&](absl::string_view suffix) {
      const std::string *a = first.Find(kernel, suffix), *b = second.Find(kernel, suffix);
      return a == nullptr || b == nullptr || *a != *b;
    };
    if (!differ(Bundle::kBinary)) {
      ++same;
      continue;
    }
    table.push_back({"*", absl::StrCat("kernel ", kernel,
                                       !first.Find(kernel, Bundle::kBinary)    ? " is new"
                                       : !second.Find(kernel, Bundle::kBinary) ? " is gone"
                                       : differ(Bundle::kSource)
                                           ? " has another source"
                                           : " has another binary, from the same source")});
  }
  table.push_back({"=", absl::StrCat(same, " of ", Count(kernels.size(), "kernel"), " unchanged")});
}

void PrintPair(const NamedEntry& first, const NamedEntry& second) {
  std::cout << first.name << " -> " << second.name << " (" << second.summary << ")\n";
  PrintEntryDiff(first.entry, second.entry);
  std::cout << "\n";
}

}  // namespace

void PrintEntryDiff(const cache::Entry& first, const cache::Entry& second) {
  Table table;
  AddKeyRows(first.key, second.key, table);
  if (table.empty() && first.key != second.key) std::cout << "The same lines, in another order.\n";
  const auto unpack = [](absl::string_view value) {
    return Bundle::Unpack(value.substr(value.find(engine::kEndOfPlan) + 1));
  };
  const absl::StatusOr<Bundle> before = unpack(first.value), after = unpack(second.value);
  if (before.ok() && after.ok()) {
    AddHeaderRows(*before, *after, table);
    AddKernelRows(*before, *after, table);
  } else if (CallOf(first.key) == CallOf(second.key) &&
             !(table.empty() && first.value == second.value)) {
    table.push_back(first.value == second.value
                        ? std::vector<std::string>{"=", "the code is unchanged"}
                        : std::vector<std::string>{"*", "the code has changed"});
  }
  PrintTable(table);
}

void PrintCacheDiff(absl::Span<const NamedEntry> first, absl::Span<const NamedEntry> second) {
  const ByCall before = GroupByCall(first), after = GroupByCall(second);
  int64_t same = 0, changed = 0;
  for (const auto& [call, entries] : before) {
    const auto other = after.find(call);
    if (other == after.end()) continue;
    const NamedEntry &old = *entries[0], &fresh = *other->second[0];
    const bool is_same = old.entry.key == fresh.entry.key && old.entry.value == fresh.entry.value;
    ++(is_same ? same : changed);
    if (!is_same) PrintPair(old, fresh);
  }
  std::cout << Count(changed, "specialization") << " changed and " << same << " did not; "
            << before.size() - same - changed << " only in the first cache, and "
            << after.size() - same - changed << " only in the second.\n";
}

void PrintRebuilds(absl::Span<const NamedEntry> entries) {
  int64_t rebuilt = 0;
  for (const auto& [call, builds] : GroupByCall(entries)) {
    if (builds.size() < 2) continue;
    ++rebuilt;
    PrintPair(*builds[1], *builds[0]);
  }
  std::cout << Count(rebuilt, "specialization") << " built in more than one way.\n";
}

}  // namespace tilejit::cli
