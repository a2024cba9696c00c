#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "backends/peers.h"
#include "backends/task_pool.h"
#include "ir/graph/primitives.h"
#include "ir/plan/plan.h"

namespace tilejit {

// The memory behind an input, an output or a temporary. Generated code reads this struct.
struct Buffer {
  // The first element; for a sliced tensor, an array of `slices` pointers to first elements.
  void* data = nullptr;
  int64_t bytes = 0;  // From a first element to the end of the last one that may be reached.
  int64_t slices = 0;
};

struct CompileOptions {
  // A token's bits do not depend on how many tokens share its call.
  bool batch_invariant = false;
  // Time a few schedules on this machine, and keep the fastest.
  bool tune = false;
};

// What the cache keeps for one specialization.
struct Compiled {
  ir::Plan plan;
  std::string code;
};

class DeviceBackend;
class DeviceStream;

struct LaunchRequest {
  int kernel;
  int64_t tasks;
  absl::Span<const Buffer> buffers;  // In the order of Plan::Launch::buffers.
  absl::Span<const int64_t> symbols;
  TaskPool* pool;
  // LoadedCode::scratch_bytes() for each worker of the pool, aligned to Plan::kAlignment.
  std::byte* scratch;
  int64_t* cycles;  // A simulator adds the launch's modelled cycles here.
  // Both are set for a launch that is an exchange.
  const ir::Exchange* exchange = nullptr;
  Peers* peers = nullptr;
  DeviceStream* stream = nullptr;  // For DeviceCode.
  int halvings = 0;                // Of the grid that `tasks` counts: see ir::GridAxis::least_step.
};

// Code that is ready to launch, from any number of threads at once.
class LoadedCode {
 public:
  virtual ~LoadedCode() = default;

  // A multiple of Plan::kAlignment.
  virtual int64_t scratch_bytes() const = 0;
  virtual absl::Status Launch(const LaunchRequest& request) const = 0;
  // For independent launches with one pool. Code that can runs all their tasks as one list.
  virtual absl::Status LaunchTogether(absl::Span<const LaunchRequest> requests) const {
    for (const LaunchRequest& request : requests) {
      if (absl::Status status = Launch(request); !status.ok()) return status;
    }
    return absl::OkStatus();
  }
  // If this is true on every rank, an exchange is launched as a kernel is. If not, the engine moves
  // the bytes over the host's transport.
  virtual bool RunsExchanges(const Peers& /*peers*/) const { return false; }
};

// One file of a compiler stage's output.
struct Listing {
  std::string file_name;
  std::string text;
};

// A target that compiles. Safe to call from many threads. What it cannot run, it refuses.
class Backend {
 public:
  virtual ~Backend() = default;

  // All that the code depends on besides the graph, the options and our own build: the target, its
  // features and its toolchain. Part of the cache key.
  virtual std::string Fingerprint() const = 0;
  virtual absl::StatusOr<Compiled> Compile(const ir::PrimitiveGraph& graph,
                                           const CompileOptions& options) const = 0;
  // How a weight is best packed for a matmul with this left operand, if at all.
  virtual ir::Packing PackingFor(ir::DType /*left*/, ir::DType /*weight*/) const { return {}; }
  virtual const DeviceBackend* AsDevice() const { return nullptr; }
  // Fresh code and cached code are loaded alike. The result may outlive the back end.
  virtual absl::StatusOr<std::unique_ptr<LoadedCode>> Load(absl::string_view code) const = 0;
  // `stage` is "tile", or one of the back end's own: "llvm", "asm"; "program", "pto", "pto-ir".
  virtual absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph& graph,
                                                    const CompileOptions& options,
                                                    absl::string_view stage) const = 0;
};

}  // namespace tilejit
