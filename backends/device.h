#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "backends/backend.h"

// What a back end adds if its code runs on a device with memory and queues of its own.
namespace tilejit {

// Keeps its device open. Nothing that is enqueued may still use it when it is released.
using DeviceMemory = std::shared_ptr<std::byte>;

// An ordered queue of work, for one thread at a time. Only the waits block, each up to a deadline.
// Its destructor waits for all that is marked.
class DeviceStream {
 public:
  static constexpr int kMarks = 2;

  virtual ~DeviceStream() = default;

  // Whether the host is recording its work as a graph, to run later. It must be asked before each
  // series of work. Nothing may then be marked or waited for.
  virtual absl::StatusOr<bool> IsCapturing() = 0;
  virtual absl::Status CopyToPinned(std::byte* to, const void* from, int64_t bytes) = 0;
  // Within the device's memory, between addresses that are multiples of 64.
  virtual absl::Status Copy(void* to, const void* from, int64_t bytes) = 0;
  // Moves a mark to the present end of the queue.
  virtual absl::Status Mark(int mark) = 0;
  virtual absl::Status WaitForMark(int mark) = 0;
  virtual absl::Status Wait() = 0;
};

// What a device's logs say of its fault.
struct Postmortem {
  std::string summary;
  std::string symbol;    // Of the kernel at fault. Empty if none is named.
  bool is_ours = false;  // Known to be a kernel of some engine's, and not of the host's.
  std::vector<Listing> logs;
};

// One device. Safe to call from many threads. Its first Fault quarantines it: all work then fails.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  virtual int index() const = 0;
  // Lines of "name: value".
  virtual std::string Describe() const = 0;
  virtual absl::Status CheckUsable() const = 0;

  virtual absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) = 0;
  // Memory of the host, which a stream can write to.
  virtual absl::StatusOr<DeviceMemory> AllocatePinned(int64_t bytes) = 0;
  // These two copy at once, whatever is enqueued.
  virtual absl::Status Upload(void* to, const void* from, int64_t bytes) = 0;
  virtual absl::Status Download(void* to, const void* from, int64_t bytes) = 0;

  // `lent` is the host's stream, or null for a new one.
  virtual absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStream(void* lent) = 0;
  virtual Postmortem Examine() = 0;
};

// The cache, for code that a back end comes to need beside that of a graph.
class CodeStore {
 public:
  // Sets `toolchain` as DeviceBackend::Build does.
  using Make = absl::FunctionRef<absl::StatusOr<std::string>(std::string& toolchain)>;

  virtual ~CodeStore() = default;

  // `subject` is one line, which with the build, the target and the toolchain decides the code.
  virtual absl::StatusOr<std::string> FindOrMake(absl::string_view subject, Make make) = 0;
};

// Its Launch only enqueues, on LaunchRequest::stream. Buffers and scratch are the device's memory,
// but a table of slices is the host's. There is one worker.
class DeviceCode : public LoadedCode {
 public:
  // Must come before a launch on that device. Only the first call for each does any work.
  virtual absl::Status LoadOnto(Accelerator& device) const = 0;
  // Must come before the launch of an exchange, and does all of it that needs no other rank.
  // Returns its kernel, which lives as long as this. See DeviceBackend::Rejected for `rejected`.
  virtual absl::StatusOr<const DeviceCode*> PrepareExchange(
      const LaunchRequest& request, CodeStore& store, std::vector<Listing>& rejected) const = 0;
  virtual std::optional<int> KernelOf(absl::string_view symbol) const = 0;
  // All that it was made from and of, down to the binaries.
  virtual std::vector<Listing> Files() const = 0;
};

// Its Load gives DeviceCode, and needs neither the compiler nor a device.
class DeviceBackend : public Backend {
 public:
  struct Rejected {
    ir::Plan plan;
    std::vector<Listing> files;  // What the compiler was given, and what it said.
  };

  const DeviceBackend* AsDevice() const final { return this; }
  // Lines for the cache key, which name the outside compiler. Refuses if there is none here.
  virtual absl::StatusOr<std::string> ToolchainKey() const = 0;
  // Compile, which sets `toolchain` to the key of the outside compiler as it was then, and fills in
  // `rejected` if that fails.
  virtual absl::StatusOr<Compiled> Build(const ir::PrimitiveGraph& graph,
                                         const CompileOptions& options, std::string& toolchain,
                                         Rejected& rejected) const = 0;
  // With no index, the calling thread's device, or else the first. Refuses if there is no device
  // of the right kind.
  virtual absl::StatusOr<std::shared_ptr<Accelerator>> Open(std::optional<int> index) const = 0;
};

}  // namespace tilejit
