#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

#include "tests/backends/ascend/card/stand_in/control.h"
#include "tests/backends/ascend/card/stand_in/kernel.h"

// The devices behind the stand-in runtime. They are as unhelpful as the documentation allows: the
// host cannot touch their memory, and a stream does nothing until somebody waits for it.
namespace stand_in {

inline constexpr int kInvalid = 107000;
inline constexpr int kNoContext = 107002;
inline constexpr int kWrongContext = 107003;

struct Context {
  int device;
};

struct Task {
  int64_t serial = 0;
  std::function<int()> work;  // Unless it is a kernel.
  std::shared_ptr<NativeKernel> kernel;
  Launch launch;
  std::vector<uint64_t> pointers;  // Among its arguments.
  std::vector<uint64_t> tables;    // What placeholders point into.
  int timeout_seconds = 0;
  std::function<void(int code)> on_failure;
};

struct Stream {
  Context* context;
  std::deque<Task> tasks;
  bool hung = false;
  int error = 0;  // The stream runs on, and the first wait for all of it takes this.
  std::vector<Task>* graph = nullptr;  // That takes its tasks instead, while it is being captured.
};

struct Block {
  size_t bytes;
  int device;             // -1 for pinned memory of the host.
  std::set<int> readers;  // Other devices that have imported it.
};

struct Machine {
  static Machine& Get();
  Machine();

  // Explains a broken rule, counts it, and returns `code`.
  int Violation(absl::string_view rule, int code = kInvalid);

  std::byte* Allocate(size_t bytes, int device);
  void Free(std::byte* memory);
  // Null unless all these bytes are in one block.
  Block* BlockOf(const void* first, size_t bytes);
  bool Reaches(int device, const void* first, size_t bytes);
  // The devices' memory can be touched only during `work`.
  void WithMemory(const std::function<void()>& work);

  void Enqueue(Stream& stream, Task task);
  // Runs its tasks up to that serial number. Returns 0, or `late` if the wait runs out of time.
  int RunUntil(Stream& stream, int64_t serial, int ms, int late);
  bool HasHungKernel(int device) const;
  // Counts a violation if any stream is being captured, as the mode "global" has it.
  int ForbidInCapture(absl::string_view what);
  void TellOfReset(int device) const;

  std::mutex mutex;  // Held in every function of the runtime, except while it waits.
  std::string soc;
  Counts counts{};
  int initialized = 0;
  int64_t serial = 0;
  struct Device {
    Context context;
    int uses = 0;
    std::set<int> peers;
  } devices[kDevices];
  std::map<std::byte*, Block> blocks;
  std::map<void*, std::unique_ptr<Stream>> streams;
  std::map<void*, std::unique_ptr<std::vector<Task>>> graphs;
  std::map<std::string, std::pair<int, int>> failing_calls;  // A code, and how many more times.
  std::optional<std::pair<std::string, int>> failing_kernel;
  std::map<std::string, std::function<void(int device)>> on_reset;

 private:
  int RunKernel(Stream& stream, Task& task, int ms, int late);
  int Fail(int device, const NativeKernel& kernel, int code, absl::string_view cause);
  void Unlocked(const std::function<void()>& work);

  std::byte* arena_;
  size_t arena_used_ = 0;
  int memory_users_ = 0;
};

}  // namespace stand_in
