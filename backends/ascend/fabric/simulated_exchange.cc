#include "backends/ascend/fabric/simulated_exchange.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "backends/ascend/comm/collective.h"
#include "backends/ascend/fabric/fabric.h"
#include "backends/peers.h"
#include "ir/support/status.h"

namespace tilejit::ascend {
namespace {

template <typename T>
absl::StatusOr<std::vector<T>> GatherEqual(Peers& peers, const std::vector<T>& mine) {
  std::vector<T> all(mine.size() * peers.ranks());
  TJ_RETURN_IF_ERROR(
      peers.AllGather({reinterpret_cast<const std::byte*>(mine.data()), mine.size() * sizeof(T)},
                      {reinterpret_cast<std::byte*>(all.data()), all.size() * sizeof(T)}));
  return all;
}

// Returns each rank's copy of a buffer, which lies in `storage`. A result's contents stay at home.
absl::StatusOr<std::vector<Buffer>> GatherBuffer(Peers& peers, const Buffer& mine, bool is_result,
                                                 std::vector<std::byte>& storage) {
  TJ_ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, GatherEqual<int64_t>(peers, {mine.bytes}));
  const int64_t pitch = ir::RoundUp(std::max<int64_t>(std::ranges::max(sizes), 1), kCacheLineBytes);
  if (is_result) {
    storage.resize(pitch * peers.ranks());
  } else {
    std::vector<std::byte> padded(pitch);
    std::copy_n(static_cast<const std::byte*>(mine.data), mine.bytes, padded.begin());
    TJ_ASSIGN_OR_RETURN(storage, GatherEqual(peers, padded));
  }
  std::vector<Buffer> buffers;
  for (int rank = 0; rank < peers.ranks(); ++rank) {
    buffers.push_back(rank == peers.rank() ? mine : Buffer{&storage[rank * pitch], sizes[rank]});
  }
  return buffers;
}

// Block b talks to block b, so all devices must be alike.
absl::Status CheckDevicesAgree(Peers& peers, Chip chip, int clusters) {
  TJ_ASSIGN_OR_RETURN(const std::vector<int> all,
                      GatherEqual<int>(peers, {static_cast<int>(chip), clusters}));
  const auto describe = [&](int rank) {
    return absl::StrCat(all[2 * rank + 1], " clusters of ", Name(static_cast<Chip>(all[2 * rank])));
  };
  for (int rank = 1; rank < peers.ranks(); ++rank) {
    if (describe(rank) == describe(0)) continue;
    return BadInput("ranks 0 and ", rank, " disagree on the device: rank 0 has ", describe(0),
                    ", but rank ", rank, " has ", describe(rank),
                    "; give every rank the same target and cores");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SimulateExchange(Chip chip, int clusters, const LaunchRequest& request) {
  Peers& peers = *request.peers;
  const int ranks = peers.ranks();
  if (clusters == 0) clusters = DefaultClusters(chip);
  TJ_RETURN_IF_ERROR(CheckDevicesAgree(peers, chip, clusters));
  const WindowLayout layout{ranks, int64_t{clusters} * kVectorCoresPerCluster};
  TJ_ASSIGN_OR_RETURN(const CollectiveCall call,
                      PlanCollective(*request.exchange, request.symbols, layout, peers.rank(),
                                     TicksIn(chip, peers.timeout()), peers.allreduce_schedule()));
  TJ_ASSIGN_OR_RETURN(const std::vector<int64_t> symbols, GatherEqual(peers, call.symbols));
  std::vector<std::vector<std::byte>> storage(request.buffers.size());
  std::vector<std::vector<Buffer>> buffers(ranks);
  for (size_t i = 0; i < storage.size(); ++i) {
    TJ_ASSIGN_OR_RETURN(
        const std::vector<Buffer> copies,
        GatherBuffer(peers, request.buffers[i], /*is_result=*/i + 1 == storage.size(), storage[i]));
    for (int rank = 0; rank < ranks; ++rank) buffers[rank].push_back(copies[rank]);
  }

  TJ_ASSIGN_OR_RETURN(const Program program, GenerateCollective(chip, call.collective));
  Fabric fabric(chip, ranks, clusters, layout.bytes());
  for (int rank = 0; rank < ranks; ++rank) {
    fabric.Initialize(rank, std::vector<int32_t>(layout.header_bytes() / sizeof(int32_t)));
  }
  fabric.Meet();
  auto next = symbols.begin();
  for (int rank = 0; rank < ranks; ++rank, next += std::ssize(call.symbols)) {
    fabric.Launch(rank, program.kernels[0], std::move(buffers[rank]),
                  {next, next + std::ssize(call.symbols)});
  }
  return fabric.Run(/*seed=*/request.kernel);
}

}  // namespace tilejit::ascend
