// The ACL runtime's functions, with the rules of CANN's API reference.

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "tests/backends/ascend/card/stand_in/acl.h"
#include "tests/backends/ascend/card/stand_in/entry.h"

namespace stand_in {
namespace {

using tilejit::ascend::Chip;
using tilejit::ascend::Core;

constexpr uint64_t kSyncAddress = 0x7ff5'0000'0000'0000;

struct Event {
  void* stream = nullptr;
  int64_t serial = 0;
  bool is_captured = false;
};

struct Binary {
  Context* context;
  std::shared_ptr<NativeKernel> kernel;
  std::function<void(int code)> on_failure;
};

// The layouts of aclrtBinaryLoadOption and aclrtLaunchKernelAttr, and of the lists of them.
struct Attribute {
  int32_t id;
  union {
    uint8_t schedule_mode;
    uint16_t timeout;
    uint32_t magic;
    uint32_t reserved[4];
  };
};
struct Attributes {
  const Attribute* first;
  size_t count;
};

thread_local bool is_running = false;
std::map<void*, std::unique_ptr<Event>> events;
std::map<void*, std::unique_ptr<Binary>> binaries;

Chip ChipOf(const Machine& machine) {
  return absl::StartsWith(machine.soc, "Ascend950") ? Chip::kA5 : Chip::kA2A3;
}

const Attribute* FindAttribute(const void* list, int id) {
  const auto* attributes = static_cast<const Attributes*>(list);
  for (size_t i = 0; attributes && i < attributes->count; ++i) {
    if (attributes->first[i].id == id) return &attributes->first[i];
  }
  return nullptr;
}

template <typename T>
int Add(Machine& machine, std::map<void*, std::unique_ptr<T>>& all, T made, void** handle) {
  auto owned = std::make_unique<T>(std::move(made));
  *handle = owned.get();
  all[*handle] = std::move(owned);
  ++machine.counts.alive;
  ++machine.counts.allocations;
  return 0;
}

template <typename T>
int Remove(Machine& machine, std::map<void*, std::unique_ptr<T>>& all, void* handle) {
  if (all.erase(handle) == 0) return machine.Violation("a handle is released twice, or is none");
  --machine.counts.alive;
  return 0;
}

int Allocate(Machine& machine, void** memory, size_t bytes, int device) {
  if (bytes == 0) return machine.Violation("an allocation has no bytes");
  return (*memory = machine.Allocate(bytes, device)) ? 0 : 207001;
}

int Free(Machine& machine, void* memory, bool pinned) {
  const auto block = machine.blocks.find(static_cast<std::byte*>(memory));
  if (block == machine.blocks.end() || (block->second.device < 0) != pinned) {
    return machine.Violation("memory is freed that is not of that kind");
  }
  if (!block->second.readers.empty()) return machine.Violation("shared memory is freed");
  if (machine.HasHungKernel(CurrentContext()->device)) {
    return machine.Violation("memory is freed while a kernel may still write to it");
  }
  machine.Free(block->first);
  return 0;
}

int Copy(Machine& machine, int device, void* to, size_t room, const void* from, size_t bytes,
         int kind) {
  const void *on_device = kind == 1 ? to : from, *on_host = kind == 1 ? from : to;
  const Block *there = machine.BlockOf(on_device, bytes), *here = machine.BlockOf(on_host, 1);
  if ((kind != 1 && kind != 2) || bytes == 0 || bytes > room || !there || there->device != device ||
      (here && here->device >= 0)) {
    return machine.Violation("a copy's pointers, size or direction are wrong");
  }
  machine.WithMemory([&] { std::memcpy(to, from, bytes); });
  return 0;
}

int CopyWithin(Machine& machine, int device, void* to, size_t room, const void* from,
               size_t bytes) {
  for (const void* side : {static_cast<const void*>(to), from}) {
    const Block* block = machine.BlockOf(side, bytes);
    if (bytes == 0 || bytes > room || !block || block->device != device ||
        reinterpret_cast<uintptr_t>(side) % 64 != 0) {
      return machine.Violation("a copy within a device has a wrong or unaligned pointer or size");
    }
  }
  machine.WithMemory([&] { std::memcpy(to, from, bytes); });
  return 0;
}

// Fills in the task's arguments, and returns what is wrong with them.
std::string ReadArguments(Machine& machine, absl::string_view kinds,
                          absl::Span<const uint64_t> words,
                          absl::Span<const std::array<uint32_t, 2>> placeholders, Task& task) {
  if (words.size() < kinds.size() || (placeholders.empty() && words.size() > kinds.size()) ||
      absl::StrContains(kinds, '?')) {
    return "the arguments are not of the size that the kernel takes";
  }
  std::vector<uint64_t>& arguments = task.launch.arguments;
  arguments.assign(words.begin(), words.begin() + kinds.size());
  task.tables.assign(words.begin() + kinds.size(), words.end());
  task.pointers = task.tables;
  std::string left(kinds);
  for (const auto& [address, data] : placeholders) {
    if (address % 8 || data % 8 || address / 8 >= left.size() || left[address / 8] != 'p' ||
        data / 8 < kinds.size() || data / 8 >= words.size()) {
      return "a placeholder is misplaced";
    }
    left[address / 8] = 't';
    arguments[address / 8] = reinterpret_cast<uint64_t>(&task.tables[data / 8 - kinds.size()]);
  }
  for (size_t i = 0; i < left.size(); ++i) {
    if (left[i] == 'p' && arguments[i] != kSyncAddress) task.pointers.push_back(arguments[i]);
    if (left[i] == 'i' && arguments[i] > uint64_t{1} << 40) return "an integer is an address";
  }
  std::erase(task.pointers, 0);
  const auto is_reachable = [&](uint64_t pointer) {
    return machine.Reaches(CurrentContext()->device, reinterpret_cast<void*>(pointer), 0);
  };
  return std::ranges::all_of(task.pointers, is_reachable) ? "" : "a pointer is not the device's";
}

}  // namespace

Context*& CurrentContext() {
  thread_local Context* context = nullptr;
  return context;
}

int Enter(const char* function, Needs needs, absl::FunctionRef<int(Machine&)> body) {
  is_running = true;
  Machine& machine = Machine::Get();
  const int code = [&] {
    const std::lock_guard lock(machine.mutex);
    const Context* context = CurrentContext();
    if (needs >= kInit && machine.initialized == 0) {
      return machine.Violation(absl::StrCat(function, " comes before aclInit"));
    }
    if (needs >= kContext && (context == nullptr || machine.devices[context->device].uses == 0)) {
      return machine.Violation(absl::StrCat(function, " has no context"), kNoContext);
    }
    if (auto& [injected, times] = machine.failing_calls[function]; times > 0) {
      --times;
      return injected;
    }
    return body(machine);
  }();
  is_running = false;
  return code;
}

Stream* FindStream(Machine& machine, void* handle) {
  const auto stream = machine.streams.find(handle);
  if (stream != machine.streams.end() && stream->second->context == CurrentContext()) {
    return stream->second.get();
  }
  machine.Violation("a stream is not of the current context");
  return nullptr;
}

#pragma GCC visibility push(default)
extern "C" {

void stand_in_reset(const char* soc) {
  Machine& machine = Machine::Get();
  machine.streams.clear();
  machine.graphs.clear();
  while (!machine.blocks.empty()) machine.Free(machine.blocks.begin()->first);
  for (Machine::Device& device : machine.devices) {
    device = {device.context};
    machine.TellOfReset(device.context.device);
  }
  machine.soc = soc;
  machine.counts = {};
  machine.initialized = 0;
  machine.failing_calls.clear();
  machine.failing_kernel.reset();
  events.clear();
  binaries.clear();
  CurrentContext() = nullptr;
}

Counts stand_in_counts() { return Machine::Get().counts; }
void stand_in_fail_call(const char* function, int code, int times) {
  Machine::Get().failing_calls[function] = {code, times};
}
void stand_in_fail_kernel(const char* part, int code) {
  Machine::Get().failing_kernel = {part, code};
}
bool stand_in_is_running() { return is_running; }

int aclrtGetHardwareSyncAddr(void** address) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    *address = reinterpret_cast<void*>(kSyncAddress);
    return ChipOf(machine) == Chip::kA5 ? machine.Violation("a5 has no sync address") : 0;
  });
}

int aclrtMalloc(void** memory, size_t bytes, int) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    return Allocate(machine, memory, bytes, CurrentContext()->device);
  });
}

int aclrtMallocHost(void** memory, size_t bytes) {
  return Enter(__func__, kContext,
               [&](Machine& machine) { return Allocate(machine, memory, bytes, -1); });
}

int aclrtFree(void* memory) {
  return Enter(__func__, kContext, [&](Machine& machine) { return Free(machine, memory, false); });
}

int aclrtFreeHost(void* memory) {
  return Enter(__func__, kContext, [&](Machine& machine) { return Free(machine, memory, true); });
}

int aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, int kind) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    ++machine.counts.waits;
    if (const int code = machine.ForbidInCapture("a copy that blocks")) return code;
    return Copy(machine, CurrentContext()->device, to, room, from, bytes, kind);
  });
}

int aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes, int kind,
                     void* handle) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    Stream* stream = FindStream(machine, handle);
    if (stream == nullptr) return kWrongContext;
    const auto copy = [=, &machine, device = stream->context->device] {
      if (kind == 3) return CopyWithin(machine, device, to, room, from, bytes);
      if (machine.BlockOf(kind == 1 ? from : to, bytes)) {
        return Copy(machine, device, to, room, from, bytes, kind);
      }
      return machine.Violation("an asynchronous copy's host memory is not pinned, or is gone");
    };
    machine.Enqueue(*stream, {.work = copy});
    return 0;
  });
}

int aclrtCreateStream(void** stream) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    return Add(machine, machine.streams, Stream{CurrentContext()}, stream);
  });
}

int aclrtStreamAbort(void* handle) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    Stream* stream = FindStream(machine, handle);
    if (stream != nullptr) *stream = {stream->context};
    return stream ? 0 : kWrongContext;
  });
}

int aclrtDestroyStreamForce(void* handle) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    const Stream* stream = FindStream(machine, handle);
    if (stream && stream->hung) return machine.Violation("destroying a stream stops no kernel");
    return stream ? Remove(machine, machine.streams, handle) : kWrongContext;
  });
}

int aclrtGetStreamResLimit(void* stream, int kind, uint32_t* count) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    *count = kind == 0 ? kClusters : 2 * kClusters;
    return stream == nullptr || FindStream(machine, stream) ? 0 : kWrongContext;
  });
}

int aclrtSynchronizeStreamWithTimeout(void* handle, int32_t ms) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    ++machine.counts.waits;
    if (ms <= 0) return machine.Violation("a wait has no deadline");
    if (const int code = machine.ForbidInCapture("a wait")) return code;
    Stream* stream = FindStream(machine, handle);
    if (stream == nullptr) return kWrongContext;
    const int late = machine.RunUntil(*stream, machine.serial, ms, 507046);
    return late != 0 ? late : std::exchange(stream->error, 0);
  });
}

int aclrtCreateEventExWithFlag(void** event, uint32_t flags) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    if (flags != 2) return machine.Violation("such an event may block when it is recorded");
    return Add(machine, events, Event(), event);
  });
}

int aclrtDestroyEvent(void* event) {
  return Enter(__func__, kContext,
               [&](Machine& machine) { return Remove(machine, events, event); });
}

int aclrtRecordEvent(void* event, void* stream) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    const Stream* found = FindStream(machine, stream);
    *events.at(event) = {stream, machine.serial, found && found->graph};
    return found ? 0 : kWrongContext;
  });
}

// Only one that finds work left counts as a wait.
int aclrtSynchronizeEventWithTimeout(void* handle, int32_t ms) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    if (ms <= 0) return machine.Violation("a wait has no deadline");
    if (const int code = machine.ForbidInCapture("a wait")) return code;
    const Event& event = *events.at(handle);
    if (event.is_captured) return machine.Violation("a captured event is waited for", 107028);
    const auto found = machine.streams.find(event.stream);
    if (found == machine.streams.end()) return 0;
    Stream& stream = *found->second;
    machine.counts.waits += !stream.tasks.empty() && stream.tasks.front().serial <= event.serial;
    return machine.RunUntil(stream, event.serial, ms, 507047);
  });
}

int aclmdlRICaptureBegin(void* handle, int /*mode*/) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    Stream* stream = FindStream(machine, handle);
    if (stream == nullptr) return kWrongContext;
    return Add(machine, machine.graphs, {}, reinterpret_cast<void**>(&stream->graph));
  });
}

int aclmdlRICaptureGetInfo(void* handle, int32_t* state, void** graph) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    const Stream* stream = FindStream(machine, handle);
    if (stream == nullptr) return kWrongContext;
    *state = (*graph = stream->graph) != nullptr;
    return 0;
  });
}

int aclmdlRICaptureEnd(void* stream, void** graph) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    *graph = std::exchange(machine.streams.at(stream)->graph, nullptr);
    return 0;
  });
}

int aclmdlRIExecuteAsync(void* graph, void* stream) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    for (const Task& task : *machine.graphs.at(graph))
      machine.Enqueue(*machine.streams.at(stream), task);
    return 0;
  });
}

int aclmdlRIDestroy(void* graph) {
  return Enter(__func__, kContext,
               [&](Machine& machine) { return Remove(machine, machine.graphs, graph); });
}

int aclrtBinaryLoadFromData(const void* data, size_t bytes, const void* options, void** binary) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    const auto kernel = NativeKernel::Load({static_cast<const char*>(data), bytes});
    if (!kernel.ok()) return machine.Violation(kernel.status().message());
    const bool cube = (*kernel)->half(Core::kCube), vector = (*kernel)->half(Core::kVector);
    const Attribute* magic = FindAttribute(options, 2);
    if (!magic || magic->magic != (cube && vector ? 0x43554245 : cube ? 0x41494343 : 0x41415246)) {
      return machine.Violation("the magic number is not that of the binary's cores");
    }
    if (absl::StartsWith((*kernel)->any_half().arch, "dav-c310") !=
        (ChipOf(machine) == Chip::kA5)) {
      return machine.Violation("the binary is for another chip");
    }
    return Add(machine, binaries, Binary{CurrentContext(), *kernel}, binary);
  });
}

int aclrtBinaryUnLoad(void* handle) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    const Binary& binary = *binaries.at(handle);
    if (binary.context != CurrentContext()) return machine.Violation("unloaded in another context");
    if (binary.kernel.use_count() > 1) {
      return machine.Violation("a binary is unloaded while its kernel is enqueued");
    }
    return Remove(machine, binaries, handle);
  });
}

int aclrtBinarySetExceptionCallback(void* binary, void (*callback)(void*, void*), void* user) {
  return Enter(__func__, kContext, [&](Machine&) {
    binaries.at(binary)->on_failure = [=](int code) { callback(&code, user); };
    return 0;
  });
}

uint32_t aclrtGetErrorCodeFromExceptionInfo(const int* exception) { return *exception; }

int aclrtBinaryGetFunction(void* binary, const char* name, void** function) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    *function = binary;
    return binaries.at(binary)->kernel->name() == name ? 0 : machine.Violation("no such kernel");
  });
}

int aclrtLaunchKernelWithHostArgs(void* function, uint32_t blocks, void* handle, void* options,
                                  void* arguments, size_t bytes, void* placeholders, size_t count) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    Stream* stream = FindStream(machine, handle);
    if (stream == nullptr) return kWrongContext;
    const auto binary = binaries.find(function);
    if (binary == binaries.end() || binary->second->context->device != stream->context->device) {
      return machine.Violation("the kernel is not loaded on this device");
    }
    Task task{.kernel = binary->second->kernel,
              .launch = {.chip = ChipOf(machine), .blocks = blocks, .sync_address = kSyncAddress}};
    const bool cube = task.kernel->half(Core::kCube);
    if (blocks == 0 || blocks > (cube ? kClusters : 2 * kClusters)) {
      return machine.Violation("there are not so many cores");
    }
    const Attribute *mode = FindAttribute(options, 1), *timeout = FindAttribute(options, 7);
    if (cube && task.kernel->half(Core::kVector) && !(mode && mode->schedule_mode == 1)) {
      return machine.Violation("cores that wait for each other must start together");
    }
    task.on_failure = binary->second->on_failure;
    task.timeout_seconds = timeout ? timeout->timeout : 0;
    const std::string wrong =
        bytes % 8 != 0
            ? "the arguments are not whole words"
            : ReadArguments(machine, task.kernel->any_half().parameters,
                            {static_cast<const uint64_t*>(arguments), bytes / 8},
                            {static_cast<const std::array<uint32_t, 2>*>(placeholders), count},
                            task);
    if (!wrong.empty()) return machine.Violation(wrong);
    ++machine.counts.launches;
    machine.counts.most_blocks = std::max<int64_t>(machine.counts.most_blocks, blocks);
    machine.Enqueue(*stream, std::move(task));
    return 0;
  });
}
}
#pragma GCC visibility pop

}  // namespace stand_in
