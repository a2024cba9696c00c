#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "backends/backend.h"
#include "cache/disk_cache.h"
#include "engine/executable.h"
#include "engine/meters.h"
#include "engine/options.h"
#include "ir/graph/specialize.h"

namespace tilejit::engine {

// A back end behind its two caches: code is looked for in memory, then on disk, and only then
// compiled. Safe to call from many threads. It refers to `options`.
class Compiler {
 public:
  Compiler(const Options& options, std::unique_ptr<Backend> backend);

  // `primitives` is `graph` under `specialization`. Of the threads that ask for the same code, one
  // does the work and has it metered, and the others wait. Code stays in memory while it is held.
  absl::StatusOr<std::shared_ptr<const Executable>> Get(const ir::Graph& graph,
                                                        const ir::Specialization& specialization,
                                                        const ir::PrimitiveGraph& primitives,
                                                        Meters& meters);

  absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph& primitives,
                                            absl::string_view stage) const;

 private:
  struct Entry {
    std::mutex filling;
    std::optional<Executable> executable;
  };

  std::string KeyOf(const ir::Graph& graph, const ir::Specialization& specialization) const;
  std::shared_ptr<Entry> EntryFor(const std::string& key);
  std::optional<Executable> LoadFromDisk(const std::string& key,
                                         const ir::PrimitiveGraph& primitives) const;
  absl::StatusOr<Executable> Compile(const std::string& key, const ir::PrimitiveGraph& primitives,
                                     Meters& meters);
  void SaveToDisk(const std::string& key, const Compiled& compiled);

  const Options& options_;
  const CompileOptions compile_options_;
  const std::unique_ptr<Backend> backend_;
  std::optional<cache::DiskCache> disk_;
  std::atomic_flag warned_of_disk_;

  std::mutex entries_mutex_;
  std::map<std::string, std::weak_ptr<Entry>> entries_;
};

}  // namespace tilejit::engine
