#include "frontends/ggml/backend/settings.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <set>
#include <string>

namespace tilejit::ggml::backend {
namespace {

bool MeansNo(std::string_view word) {
  return word == "0" || word == "off" || word == "false" || word == "disabled";
}

}  // namespace

int Verbosity() {
  const char* level = std::getenv("TILEJIT_GGML_VERBOSE");
  return level ? std::atoi(level) : 0;
}

const char* TracePath() { return std::getenv("TILEJIT_GGML_TRACE"); }

// llama.cpp tells a back end nothing of --no-repack, so this reads what llama.cpp reads.
bool PacksWeights() {
  if (const char* ours = std::getenv("TILEJIT_GGML_PACK")) return !MeansNo(ours);
  const char* theirs = std::getenv("LLAMA_ARG_REPACK");
  bool packs = !std::getenv("LLAMA_ARG_NO_REPACK") && !(theirs && MeansNo(theirs));
  std::ifstream arguments("/proc/self/cmdline");
  for (std::string word, previous; std::getline(arguments, word, '\0'); previous = word) {
    if (word == "--repack") packs = true;
    if (word == "--no-repack" || word == "-nr") packs = false;
    if (previous == "--repack" && word == "0") packs = false;  // As llama-bench spells it.
  }
  return packs;
}

void Say(std::string_view message) {
  std::fprintf(stderr, "tilejit: %.*s\n", static_cast<int>(message.size()), message.data());
}

void SayOnce(std::string_view message) {
  static std::mutex mutex;
  static auto& said = *new std::set<std::string, std::less<>>;
  const std::lock_guard lock(mutex);
  if (said.emplace(message).second) Say(message);
}

}  // namespace tilejit::ggml::backend
