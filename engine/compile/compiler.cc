#include "engine/compile/compiler.h"

#include <malloc.h>

#include <utility>

#include "absl/strings/str_split.h"

#include "engine/build_id.h"
#include "engine/guarded.h"
#include "ir/graph/print.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

void AppendStorage(std::string& key, absl::string_view what,
                   const std::vector<ir::Storage>& tensors) {
  absl::StrAppend(&key, what, ":");
  for (const ir::Storage& storage : tensors) {
    absl::StrAppend(&key, storage.sliced ? " sliced," : " ", "strided=", storage.strided_axes + 0);
    if (storage.unit_axis >= 0) absl::StrAppend(&key, ",unit=", storage.unit_axis + 0);
    if (storage.packing) absl::StrAppend(&key, ",packed=", storage.packing.ToString());
  }
  key += "\n";
}

// glibc keeps what a compile frees in that thread's arena, so resident memory would creep up while
// many threads compile. Giving it back locks each arena in turn, which is why it is rare.
void ReturnFreedMemoryNowAndThen() {
#ifdef __GLIBC__
  static std::atomic<unsigned> compiles = 0;
  if (++compiles % 32 == 0) malloc_trim(0);
#endif
}

}  // namespace

Code::~Code() {
  const ForkDelay delay;
  executable_.reset();
}

void Code::NoteSymbols(absl::Span<const int64_t> symbols) {
  const std::lock_guard lock(mutex_);
  symbols_.assign(symbols.begin(), symbols.end());
}

Compiler::Compiler(const Options& options, std::unique_ptr<Backend> backend,
                   std::optional<cache::Settings> disk, Log& log, Trace& trace, Evidence& evidence)
    : options_(options),
      compile_options_{.batch_invariant = options.batch_invariant, .tune = options.tune},
      backend_(std::move(backend)),
      log_(log),
      trace_(trace),
      evidence_(evidence) {
  if (disk) disk_.emplace(*std::move(disk));
}

template <typename Work>
auto Compiler::Timed(const char* category, const Meters& meters, std::atomic<int64_t>& total,
                     Work work) {
  const int64_t start = Now();
  auto result = work();
  const int64_t end = Now();
  total += end - start;
  trace_.Add(category, absl::StrCat(category, " ", meters.name), start, end);
  return result;
}

std::shared_ptr<Code> Compiler::Find(const ir::Graph& graph,
                                     const ir::Specialization& specialization) {
  const std::string key = KeyOf(graph, specialization);
  const std::lock_guard lock(known_mutex_);
  std::shared_ptr<Code> code = known_[key].lock();
  if (code == nullptr) {
    known_[key] = code =
        std::make_shared<Code>(key, backend_->AsDevice() ? ir::PrintGraph(graph) : "");
    std::erase_if(known_, [](const auto& other) { return other.second.expired(); });
  }
  return code;
}

void Compiler::Load(Code& code, const ir::PrimitiveGraph& primitives, Meters& meters) {
  if (code.settled_ || !disk_) return;
  const std::lock_guard lock(code.mutex_);
  if (code.settled_ || code.queued_in_ == ForkGeneration()) return;
  const std::string toolchain = ToolchainFor(code.key_);
  const auto read = [&] { return ReadFromDisk(toolchain + code.key_, primitives); };
  code.executable_ = Timed("load", meters, meters.load_ns, read);
  if (!code.executable_) return;
  ++meters.cache_hits;
  NoteToolchain(code.key_, toolchain);
  code.stored_key_ = toolchain + code.key_;
  code.settled_ = true;
}

absl::Status Compiler::Compile(Code& code, const ir::PrimitiveGraph& primitives, Meters& meters) {
  const std::lock_guard lock(code.compiling_);
  if (code.settled_) return absl::OkStatus();
  absl::Status status = CompileAndSave(code, primitives, meters);
  // Only code and refusals are remembered: any other failure may pass.
  if (!absl::IsUnimplemented(status)) return status;
  const std::lock_guard settling(code.mutex_);
  if (!code.settled_) code.refusal_ = std::string(status.message());
  code.settled_ = true;
  return absl::OkStatus();
}

absl::Status Compiler::CompileInBackground(const std::shared_ptr<Code>& code,
                                           const ir::PrimitiveGraph& primitives,
                                           const std::shared_ptr<Meters>& meters) {
  const std::lock_guard lock(code->mutex_);
  if (code->settled_ || code->queued_in_ == ForkGeneration()) return absl::OkStatus();
  TJ_RETURN_IF_ERROR(code->background_failure_);
  const auto job = [this, wanted = std::weak_ptr(code), primitives, meters] {
    if (const auto held = wanted.lock()) RunBackgroundJob(*held, primitives, *meters);
  };
  // If it cannot be queued now, the next call tries again.
  if (background_.Submit(job)) code->queued_in_ = ForkGeneration();
  return absl::OkStatus();
}

void Compiler::RunBackgroundJob(Code& code, const ir::PrimitiveGraph& primitives, Meters& meters) {
  const absl::Status status = Guarded([&] { return Compile(code, primitives, meters); });
  {
    const std::lock_guard lock(code.mutex_);
    code.queued_in_ = 0;
    const bool may_pass = absl::IsResourceExhausted(status) || absl::IsUnavailable(status) ||
                          absl::IsDeadlineExceeded(status);
    if (!may_pass) code.background_failure_ = status;
  }
  if (!status.ok()) log_.Warn(absl::StrCat("cannot compile ", meters.name, ": ", status.message()));
  log_.Deliver();
}

absl::StatusOr<std::vector<Listing>> Compiler::Emit(const ir::PrimitiveGraph& primitives,
                                                    absl::string_view stage) const {
  const ForkDelay delay;
  return backend_->Emit(primitives, compile_options_, stage);
}

absl::StatusOr<std::string> Compiler::FindOrMake(absl::string_view subject, Make make) {
  std::string toolchain;
  if (!disk_) return make(toolchain);
  const std::string key = absl::StrCat("build: ", kBuildId, "\ntarget: ", Name(options_.target),
                                       "\nbackend: ", backend_->Fingerprint(), "\n", subject, "\n");
  toolchain = ToolchainFor(key);
  std::optional<std::string> code = Get(toolchain + key);
  if (!code) {
    TJ_ASSIGN_OR_RETURN(code, make(toolchain));
    SaveToDisk(toolchain + key, *code);
  }
  NoteToolchain(key, toolchain);
  return *std::move(code);
}

// The key is stored in its entry, so it is written for people to read and compare.
std::string Compiler::KeyOf(const ir::Graph& graph,
                            const ir::Specialization& specialization) const {
  // A new option fails to compile here until it is in the key.
  const auto [batch_invariant, tune] = compile_options_;
  std::string key = absl::StrCat("build: ", kBuildId, "\ntarget: ", Name(options_.target),
                                 "\nbackend: ", backend_->Fingerprint(),
                                 "\nbatch_invariant: ", batch_invariant, "\ntune: ", tune, "\n");
  // In the graph's order, which numbers the symbols, and which its text need not show.
  for (size_t dim = 0; dim < specialization.dims.size(); ++dim) {
    const ir::DimBinding& binding = specialization.dims[dim];
    absl::StrAppend(&key, "dim ", graph.dim_names()[dim], ": ", binding.dynamic ? "class " : "",
                    binding.value, "\n");
  }
  AppendStorage(key, "inputs", specialization.inputs);
  AppendStorage(key, "outputs", specialization.outputs);
  return key + ir::PrintGraph(graph);
}

std::optional<std::string> Compiler::Get(const std::string& key) {
  absl::Status trouble;
  std::optional<std::string> value = disk_->Get(key, &trouble);
  if (!trouble.ok() && !warned_of_layer_.test_and_set()) {
    log_.Warn(absl::StrCat("a cache layer is being skipped: ", trouble.message(),
                           "; it must be readable, and writable only by this user or root"));
  }
  return value;
}

std::string Compiler::ToolchainFor(const std::string& key) {
  const DeviceBackend* device = backend_->AsDevice();
  if (device == nullptr) return "";
  if (absl::StatusOr<std::string> here = device->ToolchainKey(); here.ok()) return *std::move(here);
  return disk_ ? Get(absl::StrCat(kLatestToolchain, key)).value_or("") : "";
}

void Compiler::NoteToolchain(const std::string& key, const std::string& toolchain) {
  const std::string latest = absl::StrCat(kLatestToolchain, key);
  if (!toolchain.empty() && Get(latest) != toolchain) disk_->Put(latest, toolchain).IgnoreError();
}

std::optional<Executable> Compiler::ReadFromDisk(const std::string& key,
                                                 const ir::PrimitiveGraph& primitives) {
  const std::optional<std::string> value = Get(key);
  if (!value) return std::nullopt;
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(*value, absl::MaxSplits(kEndOfPlan[0], 1));
  absl::StatusOr<ir::Plan> plan = ir::ParsePlan(
      parts.first, primitives.symbols.size(), primitives.inputs.size(), primitives.outputs.size());
  if (!plan.ok()) return std::nullopt;
  absl::StatusOr<Executable> executable =
      Executable::Load(*backend_, primitives, {*std::move(plan), std::string(parts.second)});
  if (!executable.ok()) return std::nullopt;
  return *std::move(executable);
}

absl::Status Compiler::CompileAndSave(Code& code, const ir::PrimitiveGraph& primitives,
                                      Meters& meters) {
  std::string toolchain;
  const auto compile = [&] {
    return backend_->AsDevice() ? CompileForDevice(code, primitives, meters, toolchain)
                                : backend_->Compile(primitives, compile_options_);
  };
  TJ_ASSIGN_OR_RETURN(const Compiled compiled,
                      Timed("compile", meters, meters.compile_ns, compile));
  ++meters.compiles;
  const std::string key = toolchain + code.key_;
  const auto load = [&] { return Executable::Load(*backend_, primitives, compiled); };
  TJ_ASSIGN_OR_RETURN(Executable executable, Timed("load", meters, meters.load_ns, load));
  {
    const std::lock_guard lock(code.mutex_);
    // A call may have found on disk what another process has compiled meanwhile.
    if (!code.settled_) {
      code.executable_ = std::move(executable);
      code.stored_key_ = key;
    }
    code.settled_ = true;
  }
  if (disk_) {
    SaveToDisk(key, absl::StrCat(ir::SerializePlan(compiled.plan), kEndOfPlan, compiled.code));
    NoteToolchain(code.key_, toolchain);
  }
  ReturnFreedMemoryNowAndThen();
  return absl::OkStatus();
}

absl::StatusOr<Compiled> Compiler::CompileForDevice(Code& code,
                                                    const ir::PrimitiveGraph& primitives,
                                                    const Meters& meters, std::string& toolchain) {
  DeviceBackend::Rejected rejected;
  absl::StatusOr<Compiled> compiled =
      backend_->AsDevice()->Build(primitives, compile_options_, toolchain, rejected);
  if (rejected.files.empty()) return compiled;
  std::unique_lock lock(code.mutex_);
  const std::vector<int64_t> symbols = code.symbols_;
  lock.unlock();
  const std::string key = toolchain + code.key_;
  return evidence_.Report(compiled.status(), {meters.name, code.graph_, key, primitives,
                                              rejected.plan, symbols, std::move(rejected.files)});
}

void Compiler::SaveToDisk(const std::string& key, absl::string_view value) {
  const absl::Status saved = disk_->Put(key, value);
  if (saved.ok() || write_failures_++ > 0) return;
  log_.Warn(
      absl::StrCat("kernels are not being cached, so the next process will compile them again: ",
                   saved.message(), "; set TILEJIT_CACHE_DIR to a writable folder with room"));
}

}  // namespace tilejit::engine
