#include "tests/backends/ascend/card/stand_in/machine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace stand_in {
namespace {

constexpr size_t kArenaBytes = size_t{4} << 30;
constexpr size_t kPageBytes = 4096;
constexpr int kCubeTimeout = 507014, kCubeException = 507015;
constexpr int kVectorTimeout = 507034, kVectorException = 507035;

void AppendToLog(const std::string& folder, const std::string& kind, const std::string& text) {
  const char* root = std::getenv("ASCEND_PROCESS_LOG_PATH");
  if (root == nullptr) return;
  const std::string path = absl::StrCat(root, "/debug/", folder);
  std::filesystem::create_directories(path);
  std::ofstream(absl::StrCat(path, "/", kind, "-", getpid(), "_20260101.log"), std::ios::app)
      << text;
}

std::string CoreDump(int core, absl::string_view cause) {
  return absl::StrCat("[ERROR] RUNTIME: the error is aivec error, core id is ", core,
                      ", error code = 0, dump info: pc start: 0x1000, current: 0x1040\n",
                      "[ERROR] RUNTIME: The extend info: errcode:(0, 0, 0) errorStr: ", cause,
                      ". fixp_error0 info: 0, blk:1.[FUNC:ProcessStarsCoreErrorInfo]\n");
}

}  // namespace

Machine& Machine::Get() {
  static Machine& machine = *new Machine;
  return machine;
}

Machine::Machine()
    : arena_(static_cast<std::byte*>(mmap(nullptr, kArenaBytes, PROT_NONE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  const char* named = std::getenv("STAND_IN_SOC");
  soc = named ? named : "Ascend910B3";
  for (int i = 0; i < kDevices; ++i) devices[i].context.device = i;
  if (const char* fault = std::getenv("STAND_IN_FAULT")) {
    failing_kernel.emplace();
    std::istringstream(fault) >> failing_kernel->second >> failing_kernel->first;
  }
}

int Machine::Violation(absl::string_view rule, int code) {
  std::cerr << "stand-in runtime: " << rule << "\n";
  ++counts.violations;
  return code;
}

// No address is used twice, so a stale one is never valid.
std::byte* Machine::Allocate(size_t bytes, int device) {
  const size_t room = (bytes / kPageBytes + 2) * kPageBytes;
  if (bytes > kArenaBytes || room > kArenaBytes - arena_used_) return nullptr;
  std::byte* memory = device < 0 ? new std::byte[bytes] : arena_ + arena_used_ + 64;
  if (device >= 0) arena_used_ += room;
  WithMemory([&] { std::memset(memory, 0x7f, bytes); });
  blocks[memory] = {bytes, device};
  ++counts.alive;
  ++counts.allocations;
  return memory;
}

void Machine::Free(std::byte* memory) {
  if (blocks.at(memory).device < 0) delete[] memory;
  blocks.erase(memory);
  --counts.alive;
}

Block* Machine::BlockOf(const void* first, size_t bytes) {
  auto* const start = static_cast<std::byte*>(const_cast<void*>(first));
  auto next = blocks.upper_bound(start);
  if (next == blocks.begin()) return nullptr;
  auto& [base, block] = *--next;
  return start + bytes <= base + block.bytes ? &block : nullptr;
}

bool Machine::Reaches(int device, const void* first, size_t bytes) {
  const Block* block = BlockOf(first, bytes);
  return block && (block->device == device || block->readers.contains(device) ||
                   devices[device].peers.contains(block->device));
}

void Machine::WithMemory(const std::function<void()>& work) {
  if (memory_users_++ == 0) mprotect(arena_, kArenaBytes, PROT_READ | PROT_WRITE);
  work();
  if (--memory_users_ == 0) mprotect(arena_, kArenaBytes, PROT_NONE);
}

void Machine::Unlocked(const std::function<void()>& work) {
  mutex.unlock();
  work();
  mutex.lock();
}

void Machine::Enqueue(Stream& stream, Task task) {
  if (stream.graph != nullptr) return stream.graph->push_back(std::move(task));
  task.serial = ++serial;
  stream.tasks.push_back(std::move(task));
}

bool Machine::HasHungKernel(int device) const {
  return std::ranges::any_of(streams, [&](const auto& stream) {
    return stream.second->hung && stream.second->context->device == device;
  });
}

int Machine::ForbidInCapture(absl::string_view what) {
  const auto is_captured = [](const auto& stream) { return stream.second->graph != nullptr; };
  if (std::ranges::none_of(streams, is_captured)) return 0;
  return Violation(absl::StrCat(what, " spoils a capture"), 107030);
}

void Machine::TellOfReset(int device) const {
  for (const auto& [name, tell] : on_reset) tell(device);
}

int Machine::RunUntil(Stream& stream, int64_t last, int ms, int late) {
  while (!stream.tasks.empty() && stream.tasks.front().serial <= last) {
    Task& task = stream.tasks.front();
    const int code = task.kernel ? RunKernel(stream, task, ms, late) : task.work();
    if (stream.hung) return code;
    if (code != 0 && task.on_failure) task.on_failure(code);
    if (stream.error == 0) stream.error = code;
    stream.tasks.pop_front();
  }
  return 0;
}

int Machine::RunKernel(Stream& stream, Task& task, int ms, int late) {
  const int device = stream.context->device;
  const bool has_cube = task.kernel->half(tilejit::ascend::Core::kCube) != nullptr;
  int injected = stream.hung ? kHangForever : 0;
  if (failing_kernel && absl::StrContains(task.kernel->name(), failing_kernel->first)) {
    injected = std::exchange(failing_kernel, std::nullopt)->second;
  }
  if (injected == kHang || injected == kHangForever) {
    const int limit_ms = task.timeout_seconds * 1000;
    stream.hung = injected == kHangForever || limit_ms == 0 || limit_ms >= ms;
    counts.waited_ms += stream.hung ? ms : limit_ms;
    return stream.hung ? late
                       : Fail(device, *task.kernel, has_cube ? kCubeTimeout : kVectorTimeout, "");
  }
  if (injected == kSkip) return 0;
  if (injected > 0) {
    return Fail(device, *task.kernel, injected,
                "VEC instruction error: the ub address out of bounds");
  }

  for (uint64_t pointer : task.pointers) {
    if (Reaches(device, reinterpret_cast<void*>(pointer), 0)) continue;
    return Violation("a kernel's memory was freed before it ran", kVectorException);
  }
  for (const auto& [base, block] : blocks) {
    if (Reaches(device, base, 0))
      task.launch.memory.push_back({base, static_cast<int64_t>(block.bytes)});
  }
  task.launch.loses_stores = injected == kLoseStores;
  absl::Status status;
  WithMemory([&] { Unlocked([&] { status = task.kernel->Run(task.launch); }); });
  ++counts.kernels_run;
  if (status.ok()) return 0;
  return Fail(device, *task.kernel, has_cube ? kCubeException : kVectorException, status.message());
}

// A core that was only stopped comes first, as it may on a card. With no `cause`, it is alone.
int Machine::Fail(int device, const NativeKernel& kernel, int code, absl::string_view cause) {
  AppendToLog(absl::StrCat("device-", device), "device",
              CoreDump(3, "timeout or trap error") + (cause.empty() ? "" : CoreDump(15, cause)));
  AppendToLog("plog", "plog",
              absl::StrCat("[ERROR] RUNTIME: Aicore kernel execute failed, device_id=", device,
                           ", fault kernel_name=", kernel.name(), ", program id=1\n"));
  return code;
}

}  // namespace stand_in
