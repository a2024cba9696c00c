#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "backends/backend.h"
#include "backends/device.h"
#include "cache/disk_cache.h"
#include "engine/compile/background.h"
#include "engine/device/evidence.h"
#include "engine/exec/executable.h"
#include "engine/observe/log.h"
#include "engine/observe/meters.h"
#include "engine/observe/trace.h"
#include "engine/options.h"
#include "engine/threads/fork_safety.h"
#include "ir/graph/specialize.h"

namespace tilejit::engine {

// A cached value is the plan's text, this byte, and the code.
inline constexpr absl::string_view kEndOfPlan("\0", 1);

// Code that an outside compiler has made is cached under a key that starts with that toolchain's
// lines. Under this and the rest of the key are the lines of the one that made or used it last, so
// a machine with no toolchain can find it.
inline constexpr absl::string_view kLatestToolchain = "latest toolchain for\n";

// What the target makes of one specialization, once it has been asked: code or a refusal. All who
// need the same share it, and its memory goes with the last of them.
class Code {
 public:
  Code(std::string key, std::string graph) : key_(std::move(key)), graph_(std::move(graph)) {}
  ~Code();

  // Each is null until there is one, and the same from then on.
  const Executable* executable() const { return settled_ && executable_ ? &*executable_ : nullptr; }
  const std::string* refusal() const { return settled_ && !executable_ ? &refusal_ : nullptr; }

  // Whether `prepare` or a warm-up list has asked for this code.
  bool is_prepared() const { return prepared_; }
  void MarkPrepared() { prepared_ = true; }

  // These three serve the evidence of a failure on a device, or of its compiler.
  const std::string& graph() const { return graph_; }
  const std::string& stored_key() const { return stored_key_; }  // Once there is an executable.
  void NoteSymbols(absl::Span<const int64_t> symbols);

 private:
  friend class Compiler;

  const std::string key_;  // The cache key, less the toolchain's part.
  const std::string graph_;
  std::string stored_key_;
  std::atomic<bool> prepared_ = false;
  std::atomic<bool> settled_ = false;
  std::optional<Executable> executable_;
  std::string refusal_;

  Mutex compiling_;
  // Held for no longer than a load, so a call that must not wait for a compile may take it.
  Mutex mutex_;
  int64_t queued_in_ = 0;  // The ForkGeneration whose background thread has the job.
  absl::Status background_failure_;
  std::vector<int64_t> symbols_;  // The symbols of a call that has asked for this code.
};

// A back end behind its two caches: code is looked for in memory, then on disk, and only then
// compiled. Of the threads that ask for the same code, one does the work and has it metered. Safe
// to call from many threads. It refers to `options`, `log`, `trace` and `evidence`.
class Compiler final : public CodeStore {
 public:
  Compiler(const Options& options, std::unique_ptr<Backend> backend,
           std::optional<cache::Settings> disk, Log& log, Trace& trace, Evidence& evidence);

  // Reads no file, and compiles nothing.
  std::shared_ptr<Code> Find(const ir::Graph& graph, const ir::Specialization& specialization);

  // In these, `primitives` is what `code` was found for. Each does nothing if there is code or a
  // refusal already, and a refusal is no failure. Load only reads the disk, and Compile never does.
  void Load(Code& code, const ir::PrimitiveGraph& primitives, Meters& meters);
  absl::Status Compile(Code& code, const ir::PrimitiveGraph& primitives, Meters& meters);
  // Fails if an earlier attempt has. The job is dropped if nobody holds `code` when its turn comes.
  absl::Status CompileInBackground(const std::shared_ptr<Code>& code,
                                   const ir::PrimitiveGraph& primitives,
                                   const std::shared_ptr<Meters>& meters);

  absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph& primitives,
                                            absl::string_view stage) const;

  absl::StatusOr<std::string> FindOrMake(absl::string_view subject, Make make) override;

  const Backend& backend() const { return *backend_; }
  int64_t background_compiles() { return background_.jobs(); }
  int64_t write_failures() const { return write_failures_; }

 private:
  std::string KeyOf(const ir::Graph& graph, const ir::Specialization& specialization) const;
  std::optional<std::string> Get(const std::string& key);
  std::string ToolchainFor(const std::string& key);
  void NoteToolchain(const std::string& key, const std::string& toolchain);
  absl::StatusOr<Compiled> CompileForDevice(Code& code, const ir::PrimitiveGraph& primitives,
                                            const Meters& meters, std::string& toolchain);
  std::optional<Executable> ReadFromDisk(const std::string& key,
                                         const ir::PrimitiveGraph& primitives);
  absl::Status CompileAndSave(Code& code, const ir::PrimitiveGraph& primitives, Meters& meters);
  void RunBackgroundJob(Code& code, const ir::PrimitiveGraph& primitives, Meters& meters);
  void SaveToDisk(const std::string& key, absl::string_view value);

  template <typename Work>
  auto Timed(const char* category, const Meters& meters, std::atomic<int64_t>& total, Work work);

  const Options& options_;
  const CompileOptions compile_options_;
  const std::unique_ptr<Backend> backend_;
  Log& log_;
  Trace& trace_;
  Evidence& evidence_;
  std::optional<cache::DiskCache> disk_;
  std::atomic<int64_t> write_failures_ = 0;
  std::atomic_flag warned_of_layer_;

  Mutex known_mutex_;
  std::map<std::string, std::weak_ptr<Code>> known_;
  Background background_{"tilejit-compile"};  // Last, since its thread uses the rest.
};

}  // namespace tilejit::engine
