#include "frontends/ggml/backend/functions.h"

#include <mutex>
#include <unordered_map>

#include "frontends/ggml/backend/settings.h"

namespace tilejit::ggml::backend {
namespace {

// A model has a few dozen. Beyond this many, those that no context holds are dropped.
constexpr size_t kKeptFunctions = 512;
constexpr int64_t kTraceEvents = 1 << 16;

}  // namespace

// Neither this nor the functions are destroyed: a host may free its contexts while it exits.
const Engine& SharedEngine() {
  static const Engine& engine = *new Engine({
      .threads = 1,  // Each call is lent ggml's.
      .log =
          [](void*, int32_t level, const char* message) {
            if (level >= TILEJIT_LOG_WARNING || Verbosity() > 0) Say(message);
          },
      .trace_events = TracePath() ? kTraceEvents : 0,
  });
  return engine;
}

std::shared_ptr<const NamedFunction> FunctionFor(Graph& graph, const std::string& subject) {
  static std::mutex mutex;
  static auto& by_text = *new std::unordered_map<std::string, std::shared_ptr<const NamedFunction>>;
  static int made = 0;
  const std::string text = graph.text();
  const std::lock_guard lock(mutex);
  if (const auto known = by_text.find(text); known != by_text.end()) return known->second;

  if (by_text.size() >= kKeptFunctions) {
    std::erase_if(by_text, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  const std::string name = subject + "-" + std::to_string(++made);
  auto function = std::make_shared<const NamedFunction>(
      NamedFunction{name, Function(SharedEngine(), graph, name.c_str())});
  if (Verbosity() > 1) Say(name + " is\n" + text);
  if (function->function.status().ok()) by_text.emplace(text, function);
  return function;
}

}  // namespace tilejit::ggml::backend
