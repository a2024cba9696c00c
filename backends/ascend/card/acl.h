#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "backends/ascend/card/settings.h"

// The part of CANN's C interface that tilejit calls. It is declared here and found with dlopen, so
// that a build needs nothing of CANN's.
namespace tilejit::ascend::card {

// A shared library of CANN's. It is never unloaded: its threads may outlast us.
class Library {
 public:
  // The first of `names` that the process has loaded already, or else that can be found.
  static absl::StatusOr<Library> Open(const Settings& settings,
                                      absl::Span<const absl::string_view> names);

  template <typename Function>
  void Find(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(Address(name));
  }
  // Refuses if any function was not found.
  absl::Status CheckComplete() const;
  const std::string& path() const { return path_; }

 private:
  explicit Library(void* handle);
  void* Address(const char* name);

  void* handle_;
  std::string path_;
  std::string missing_;
};

// Each function returns 0, or a code that status_codes.h explains. Handles are opaque pointers.
struct Acl {
  static constexpr int kAlreadyInitialized = 100002;
  enum Direction { kHostToDevice = 1, kDeviceToHost = 2, kDeviceToDevice = 3 };
  enum Pages { kHugeFirst = 0 };
  enum Resource { kCubeCores = 0, kVectorCores = 1 };
  enum Magic : uint32_t { kMixed = 0x43554245, kVector = 0x41415246, kCube = 0x41494343 };
  enum LoadOption { kMagic = 2 };
  enum LaunchOption { kScheduleMode = 1, kTimeoutSeconds = 7 };
  enum DeviceState { kBeforeSet, kAfterSet, kBeforeReset, kAfterReset };
  static constexpr uint32_t kBatchMode = 1;
  static constexpr uint32_t kEventTracksProgress = 2;
  static constexpr size_t kVersionBytes = 128;
  static constexpr size_t kIpcKeyBytes = 65;
  static constexpr uint64_t kImportWithPeerAccess = 1;

  // An option of a load or a launch. Its value is a union of 16 bytes, and hosts are little-endian.
  struct Option {
    int32_t id;
    uint32_t value[4];
  };
  struct Options {
    Option* first;
    size_t count;
  };
  // The runtime puts, at one offset in the arguments, the device's address of another.
  struct Placeholder {
    uint32_t address_offset;
    uint32_t data_offset;
  };

  static absl::StatusOr<Acl> Load(const Settings& settings);

  std::string path;

  int (*aclInit)(const char* config);
  int (*aclFinalizeReference)(uint64_t* left);
  const char* (*aclGetRecentErrMsg)();
  const char* (*aclrtGetSocName)();
  int (*aclsysGetVersionStr)(char* package, char* version);  // Null in earlier releases.

  int (*aclrtGetDeviceCount)(uint32_t* count);
  int (*aclrtGetDevice)(int32_t* device);
  int (*aclrtSetDevice)(int32_t device);
  int (*aclrtResetDevice)(int32_t device);
  int (*aclrtRegDeviceStateCallback)(const char* name,
                                     void (*callback)(int32_t device, DeviceState, void* user),
                                     void* user);
  int (*aclrtGetCurrentContext)(void** context);
  int (*aclrtSetCurrentContext)(void* context);
  int (*aclrtGetHardwareSyncAddr)(void** address);

  int (*aclrtMalloc)(void** memory, size_t bytes, Pages policy);
  int (*aclrtFree)(void* memory);
  int (*aclrtMallocHost)(void** memory, size_t bytes);
  int (*aclrtFreeHost)(void* memory);
  int (*aclrtMemset)(void* memory, size_t room, int32_t value, size_t bytes);
  int (*aclrtMemcpy)(void* to, size_t room, const void* from, size_t bytes, Direction);
  int (*aclrtMemcpyAsync)(void* to, size_t room, const void* from, size_t bytes, Direction,
                          void* stream);

  int (*aclrtCreateStream)(void** stream);
  int (*aclrtStreamAbort)(void* stream);
  int (*aclrtDestroyStreamForce)(void* stream);
  int (*aclrtGetStreamResLimit)(void* stream, Resource, uint32_t* count);
  int (*aclrtSynchronizeStreamWithTimeout)(void* stream, int32_t ms);
  int (*aclrtCreateEventExWithFlag)(void** event, uint32_t flags);
  int (*aclrtDestroyEvent)(void* event);
  int (*aclrtRecordEvent)(void* event, void* stream);
  int (*aclrtSynchronizeEventWithTimeout)(void* event, int32_t ms);

  // Null in earlier releases. The state is 0 unless the stream is being captured.
  int (*aclmdlRICaptureGetInfo)(void* stream, int32_t* state, void** graph);

  int (*aclrtBinaryLoadFromData)(const void* data, size_t bytes, const Options*, void** binary);
  int (*aclrtBinaryUnLoad)(void* binary);
  int (*aclrtBinaryGetFunction)(void* binary, const char* name, void** function);
  // Null in earlier releases.
  int (*aclrtBinarySetExceptionCallback)(void* binary,
                                         void (*callback)(void* exception, void* user), void* user);
  uint32_t (*aclrtGetErrorCodeFromExceptionInfo)(const void* exception);
  int (*aclrtLaunchKernelWithHostArgs)(void* function, uint32_t blocks, void* stream, Options*,
                                       void* arguments, size_t bytes, Placeholder*, size_t count);

  int (*aclrtDeviceGetBareTgid)(int32_t* process);
  int (*aclrtDeviceEnablePeerAccess)(int32_t device, uint32_t flags);
  int (*aclrtIpcMemGetExportKey)(void* memory, size_t bytes, char* key, size_t room,
                                 uint64_t flags);
  int (*aclrtIpcMemSetImportPid)(const char* key, int32_t* processes, size_t count);
  int (*aclrtIpcMemImportByKey)(void** memory, const char* key, uint64_t flags);
  int (*aclrtIpcMemClose)(const char* key);
};

}  // namespace tilejit::ascend::card
