#include "engine/compiler.h"

#include <utility>

#include "absl/strings/str_split.h"

#include "engine/build_id.h"
#include "ir/graph/print.h"
#include "ir/status.h"

namespace tilejit::engine {
namespace {

// A cached value is the plan's text, this byte, and the code.
constexpr absl::string_view kEndOfPlan("\0", 1);

void AppendStorage(std::string& key, absl::string_view what,
                   const std::vector<ir::Storage>& tensors) {
  absl::StrAppend(&key, what, ":");
  for (const ir::Storage& storage : tensors) {
    absl::StrAppend(&key, storage.sliced ? " sliced," : " ", "strided=", storage.strided_axes + 0);
  }
  key += "\n";
}

}  // namespace

Compiler::Compiler(const Options& options, std::unique_ptr<Backend> backend)
    : options_(options),
      compile_options_{.batch_invariant = options.batch_invariant},
      backend_(std::move(backend)) {
  if (!options.disk_cache) return;
  const std::string folder = options.cache_dir.empty() ? cache::DefaultFolder() : options.cache_dir;
  if (!folder.empty()) disk_.emplace(folder);
}

absl::StatusOr<std::shared_ptr<const Executable>> Compiler::Get(
    const ir::Graph& graph, const ir::Specialization& specialization,
    const ir::PrimitiveGraph& primitives, Meters& meters) {
  const std::string key = KeyOf(graph, specialization);
  const std::shared_ptr<Entry> entry = EntryFor(key);
  const std::lock_guard lock(entry->filling);
  if (!entry->executable) {
    entry->executable = Timed(meters.load_ns, [&] { return LoadFromDisk(key, primitives); });
    if (entry->executable) {
      ++meters.cache_hits;
    } else {
      TJ_ASSIGN_OR_RETURN(entry->executable, Compile(key, primitives, meters));
    }
  }
  return std::shared_ptr<const Executable>(entry, &*entry->executable);
}

absl::StatusOr<std::vector<Listing>> Compiler::Emit(const ir::PrimitiveGraph& primitives,
                                                    absl::string_view stage) const {
  return backend_->Emit(primitives, compile_options_, stage);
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

std::shared_ptr<Compiler::Entry> Compiler::EntryFor(const std::string& key) {
  const std::lock_guard lock(entries_mutex_);
  std::shared_ptr<Entry> entry = entries_[key].lock();
  if (entry == nullptr) {
    entries_[key] = entry = std::make_shared<Entry>();
    std::erase_if(entries_, [](const auto& other) { return other.second.expired(); });
  }
  return entry;
}

std::optional<Executable> Compiler::LoadFromDisk(const std::string& key,
                                                 const ir::PrimitiveGraph& primitives) const {
  const std::optional<std::string> value = disk_ ? disk_->Get(key) : std::nullopt;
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

absl::StatusOr<Executable> Compiler::Compile(const std::string& key,
                                             const ir::PrimitiveGraph& primitives, Meters& meters) {
  const auto compile = [&] { return backend_->Compile(primitives, compile_options_); };
  TJ_ASSIGN_OR_RETURN(const Compiled compiled, Timed(meters.compile_ns, compile));
  ++meters.compiles;
  const auto load = [&] { return Executable::Load(*backend_, primitives, compiled); };
  TJ_ASSIGN_OR_RETURN(Executable executable, Timed(meters.load_ns, load));
  if (options_.disk_cache) SaveToDisk(key, compiled);
  return executable;
}

void Compiler::SaveToDisk(const std::string& key, const Compiled& compiled) {
  const absl::Status saved =
      disk_ ? disk_->Put(key,
                         absl::StrCat(ir::SerializePlan(compiled.plan), kEndOfPlan, compiled.code))
            : absl::UnavailableError("neither XDG_CACHE_HOME nor HOME is set");
  if (saved.ok() || warned_of_disk_.test_and_set()) return;
  options_.log(LogLevel::kWarning,
               absl::StrCat("kernels are not being cached, so the next process will compile them "
                            "again: ",
                            saved.message(), "; set TILEJIT_CACHE_DIR to a writable folder"));
}

}  // namespace tilejit::engine
