#include "frontends/cli/ranks.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

#include "frontends/c/host_transport.h"
#include "frontends/files/write_file.h"
#include "ir/graph/ranks.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

constexpr absl::string_view kRankMark = "{rank}";
// Starting a job can be slow, however short the time-out of its calls.
constexpr std::chrono::seconds kLeastTimeToStart{20};

// As Open MPI, MPICH and Slurm tell it. Null if there is no launcher.
const char* LaunchedRank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"}) {
    if (const char* rank = std::getenv(name)) return rank;
  }
  return nullptr;
}

void GiveUpStarting(int) {
  constexpr absl::string_view kMessage =
      "tilejit: error: not every rank has started; see the others' errors, or raise --timeout\n";
  std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(4);
}

// The tool loads MPI only now, so that it runs where there is none.
absl::StatusOr<std::unique_ptr<engine::Transport>> StartMpi(std::chrono::milliseconds timeout) {
  const std::string name = absl::StrCat("libtilejit_mpi.so.", TILEJIT_ABI_VERSION);
  void* const library = dlopen(name.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* const start = library ? dlsym(library, "tilejit_mpi_world_transport") : nullptr;
  if (start == nullptr) {
    return Refused("ranks need the MPI component, but ", dlerror(),
                   "; install an MPI's development files, and build tilejit again");
  }
  // MPI_Init waits for all ranks, with no time-out of its own.
  std::signal(SIGALRM, GiveUpStarting);
  alarm(std::max(std::chrono::ceil<std::chrono::seconds>(timeout), kLeastTimeToStart).count());
  tilejit_transport transport{sizeof(transport)};
  const int code = reinterpret_cast<int (*)(tilejit_transport*)>(start)(&transport);
  alarm(0);
  if (code != 0) return Fault("MPI did not start, with the error code ", code);
  return std::make_unique<c::HostTransport>(transport);
}

// Ranks may be on several machines, whose inode numbers mean nothing to each other, so they compare
// paths with every link resolved.
absl::Status CheckOwnFiles(engine::Communicator& communicator, absl::Span<const Output> outputs) {
  std::vector<uint64_t> mine(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].path.empty()) continue;
    const auto destination = files::FindDestination(outputs[i].path);
    if (!destination.ok() || !destination->is_replaced) continue;
    std::error_code error;
    const std::filesystem::path whole = std::filesystem::absolute(destination->target, error);
    mine[i] = engine::Digest(std::filesystem::weakly_canonical(whole, error).string());
  }
  std::vector<uint64_t> all(communicator.ranks() * mine.size());
  TJ_RETURN_IF_ERROR(communicator.AllGather(
      {reinterpret_cast<const std::byte*>(mine.data()), mine.size() * sizeof(uint64_t)},
      {reinterpret_cast<std::byte*>(all.data()), all.size() * sizeof(uint64_t)}));
  std::map<uint64_t, size_t> writers;
  for (size_t i = 0; i < all.size(); ++i) {
    const size_t rank = i / mine.size();
    if (all[i] == 0 || writers.try_emplace(all[i], rank).first->second == rank) continue;
    const Output& output = outputs[i % mine.size()];
    return BadInput("several ranks would write the same file; put ", kRankMark, " in a name like ",
                    output.option, " ", output.path);
  }
  return absl::OkStatus();
}

}  // namespace

Arguments ForThisRank(Arguments arguments) {
  const auto number = [rank = LaunchedRank()](std::string& path) {
    absl::StrReplaceAll({{kRankMark, rank ? rank : "0"}}, &path);
  };
  std::ranges::for_each(arguments.inputs, number);
  for (std::string* path :
       {&arguments.file, &arguments.out, &arguments.report, &arguments.trace, &arguments.record,
        &arguments.engine.cache_dir, &arguments.engine.cache_layers}) {
    number(*path);
  }
  return arguments;
}

absl::StatusOr<std::unique_ptr<engine::Communicator>> JoinRanks(
    const Arguments& given, const absl::StatusOr<ir::Graph>& graph,
    absl::Span<const Output> outputs) {
  const bool spans_ranks = graph.ok() && ir::SpansRanks(*graph);
  // With a graph for each rank, another's may span ranks.
  if (!LaunchedRank() || (!spans_ranks && !absl::StrContains(given.file, kRankMark))) {
    return graph.ok() ? absl::StatusOr<std::unique_ptr<engine::Communicator>>(nullptr)
                      : graph.status();
  }
  TJ_ASSIGN_OR_RETURN(auto transport, StartMpi(given.ranks.timeout));
  auto communicator = std::make_unique<engine::Communicator>(std::move(transport), given.ranks);
  if (!graph.ok()) return OrWithdraw(communicator.get(), graph.status());
  TJ_RETURN_IF_ERROR(
      engine::Collective(communicator.get()).Agree(engine::Contract(*graph), /*call=*/nullptr));
  TJ_RETURN_IF_ERROR(CheckOwnFiles(*communicator, outputs));
  return spans_ranks ? std::move(communicator) : nullptr;
}

}  // namespace tilejit::cli
