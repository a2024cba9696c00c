// usage: tilejit_generate ROOT [--check]
// Rewrites the generated parts of the source tree at ROOT. With --check, it only says which are
// stale.

#include <fstream>
#include <iostream>
#include <sstream>

#include "absl/strings/str_cat.h"

#include "frontends/generate/lists.h"

namespace tilejit::generate {
namespace {

// The lines of a file between the one with "Generated: <name>" and the next with "End of
// generated".
struct Region {
  const char* path;
  const char* name;
  std::string (*lines)();
};

constexpr Region kRegions[] = {
    {"docs/ops.md", "the ops", OpsInManual},
    {"docs/formats.md", "the GGUF types", TypesInManual},
    {"frontends/c/include/tilejit/tilejit.h", "the quantized types", TypesInC},
    {"frontends/cpp/include/tilejit/cpp/ops.hpp", "the ops", OpsInCpp},
    {"frontends/cpp/include/tilejit/cpp/tensor.hpp", "the quantized types", TypesInCpp},
    {"frontends/ggml/include/tilejit/ggml.hpp", "the quantized types", TypesInGgml},
    {"frontends/python/tilejit/ops.py", "the ops", OpsInPython},
    {"frontends/python/tilejit/dtypes.py", "the quantized types", TypeMembersInPython},
    {"frontends/python/tilejit/dtypes.py", "their blocks", TypeBlocksInPython},
    {"frontends/python/tilejit/__init__.py", "the quantized types", TypeNamesInPython},
};

// Returns what is wrong, or nothing.
std::string Update(const std::string& root, const Region& region, bool only_checks) {
  const std::string path = absl::StrCat(root, "/", region.path);
  const std::string text = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  const size_t marker = text.find(absl::StrCat("Generated: ", region.name));
  const size_t last = text.find("End of generated", marker);
  if (last == std::string::npos) return absl::StrCat("has no region for ", region.name);

  const std::string current = text.substr(0, text.find('\n', marker) + 1) + region.lines() +
                              text.substr(text.rfind('\n', last) + 1);
  if (current == text) return "";
  if (only_checks) return "is stale; run ./dev generate";
  return (std::ofstream(path) << current << std::flush) ? "" : "cannot be written";
}

}  // namespace
}  // namespace tilejit::generate

int main(int argc, char** argv) {
  const bool only_checks = argc == 3 && std::string(argv[2]) == "--check";
  if (argc != 2 && !only_checks) {
    std::cerr << "usage: tilejit_generate ROOT [--check]\n";
    return 2;
  }
  bool failed = false;
  for (const tilejit::generate::Region& region : tilejit::generate::kRegions) {
    const std::string fault = Update(argv[1], region, only_checks);
    if (!fault.empty()) std::cerr << region.path << " " << fault << "\n";
    failed |= !fault.empty();
  }
  return failed;
}
