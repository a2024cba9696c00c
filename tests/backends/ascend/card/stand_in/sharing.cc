// The functions of ACL and HCCL by which devices share memory. Ranks are threads here.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>

#include "absl/strings/str_cat.h"

#include "tests/backends/ascend/card/stand_in/entry.h"

namespace stand_in {
namespace {

constexpr size_t kRootInfoBytes = 4108;
constexpr int kHcclInvalid = 1;

struct Export {
  void* memory;
  bool allowed = false;  // Whether this process is on its list.
};

struct Group {
  uint32_t ranks = 0;
  std::set<int> devices;
  uint64_t arrivals = 0;  // At barriers.
};

struct Member {
  Group& group;
  uint64_t barriers = 0;
  Context context{};
};

std::map<std::string, Export> exports;
std::map<std::string, Group> groups;

// The machine's lock is held.
bool Await(Machine& machine, const std::function<bool()>& condition) {
  for (int tries = 0; tries < 5000 && !condition(); ++tries) {
    machine.mutex.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    machine.mutex.lock();
  }
  return condition();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int aclrtMemset(void* memory, size_t room, int32_t value, size_t bytes) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    if (const int code = machine.ForbidInCapture("a memset that blocks")) return code;
    const Block* block = machine.BlockOf(memory, room);
    if (!block || bytes > room) return machine.Violation("a memset leaves its block");
    if (!block->readers.empty()) return machine.Violation("a window is cleared once it is shared");
    machine.WithMemory([&] { std::memset(memory, value, bytes); });
    return 0;
  });
}

int aclrtDeviceEnablePeerAccess(int32_t peer, uint32_t flags) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    const int device = CurrentContext()->device;
    if (flags != 0 || peer == device) return machine.Violation("that is no peer");
    machine.devices[device].peers.insert(peer);
    return 0;
  });
}

int aclrtIpcMemGetExportKey(void* memory, size_t bytes, char* key, size_t room, uint64_t flags) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    if (room != 65 || !machine.BlockOf(memory, bytes)) return machine.Violation("a bad export");
    std::snprintf(key, room, "%p", memory);
    exports[key] = {memory, flags == 1};
    ++machine.counts.alive;
    return 0;
  });
}

int aclrtIpcMemSetImportPid(const char* key, int32_t* processes, size_t count) {
  return Enter(__func__, kContext, [&](Machine&) {
    exports.at(key).allowed = std::count(processes, processes + count, getpid()) > 0;
    return 0;
  });
}

int aclrtIpcMemImportByKey(void** memory, const char* key, uint64_t flags) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    const auto found = exports.find(key);
    if (found == exports.end() || !found->second.allowed || flags != 1) {
      return machine.Violation("an import has no export, permission or peer access");
    }
    machine.BlockOf(*memory = found->second.memory, 1)->readers.insert(CurrentContext()->device);
    ++machine.counts.alive;
    return 0;
  });
}

int aclrtIpcMemClose(const char* key) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    const auto found = exports.find(key);
    if (found == exports.end()) return machine.Violation("the exporter has closed its key first");
    Block& block = *machine.BlockOf(found->second.memory, 1);
    --machine.counts.alive;
    if (block.readers.erase(CurrentContext()->device) > 0) return 0;
    exports.erase(found);
    return block.readers.empty() ? 0 : machine.Violation("a key is closed before its imports");
  });
}

int HcclGetRootInfo(char* info) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    std::memset(info, 0, kRootInfoBytes);
    // At the end, so that all of it must be passed on.
    absl::StrCat(++machine.serial).copy(info + kRootInfoBytes - 16, 15);
    return 0;
  });
}

int HcclCommInitRootInfo(uint32_t ranks, const char* info, uint32_t rank, void** communicator) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    Group& group = groups[info + kRootInfoBytes - 16];
    group.ranks = ranks;
    if (rank >= ranks || !group.devices.insert(CurrentContext()->device).second ||
        !Await(machine, [&] { return group.devices.size() == ranks; })) {
      return machine.Violation("ranks share a device, or some never came", kHcclInvalid);
    }
    *communicator = new Member{group};
    ++machine.counts.alive;
    return 0;
  });
}

int HcclBarrier(void* communicator, void* handle) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    Stream* stream = FindStream(machine, handle);
    if (stream == nullptr) return kHcclInvalid;
    ++machine.counts.barriers;
    Member& member = *static_cast<Member*>(communicator);
    const auto meet = [&machine, &group = member.group, number = ++member.barriers] {
      ++group.arrivals;
      return Await(machine, [&] { return group.arrivals >= number * group.ranks; }) ? 0 : 507046;
    };
    machine.Enqueue(*stream, {.work = meet});
    // As simpler has seen it do.
    member.context.device = stream->context->device;
    CurrentContext() = &member.context;
    return 0;
  });
}

int HcclCommDestroy(void* communicator) {
  return Enter(__func__, kContext, [&](Machine& machine) {
    delete static_cast<Member*>(communicator);
    --machine.counts.alive;
    return 0;
  });
}
}
#pragma GCC visibility pop

}  // namespace stand_in
