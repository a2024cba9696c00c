#include "backends/ascend/card/acl.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <system_error>

#include "absl/strings/str_join.h"

#include "ir/support/status.h"

namespace tilejit::ascend::card {

Library::Library(void* handle) : handle_(handle) {
  const link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0) path_ = map->l_name;
}

absl::StatusOr<Library> Library::Open(const Settings& settings,
                                      absl::Span<const absl::string_view> names) {
  constexpr int kMode = RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE;
  // The host's pointers and streams mean something only to the host's copy.
  for (absl::string_view name : names) {
    if (void* handle = dlopen(std::string(name).c_str(), kMode | RTLD_NOLOAD)) {
      return Library(handle);
    }
  }
  for (const std::string& home : settings.cann_homes) {
    for (absl::string_view name : names) {
      const std::string path = absl::StrCat(home, "/lib64/", name);
      if (std::error_code ignored; !std::filesystem::exists(path, ignored)) continue;
      if (void* handle = dlopen(path.c_str(), kMode)) return Library(handle);
      return Refused("cannot load ", path, " (", dlerror(),
                     "); install the driver, and source CANN's set_env.sh");
    }
  }
  for (absl::string_view name : names) {
    if (void* handle = dlopen(std::string(name).c_str(), kMode)) return Library(handle);
  }
  return Refused(names[0], " is neither under ", absl::StrJoin(settings.cann_homes, ", "),
                 " nor on the library path; install CANN, and source its set_env.sh");
}

void* Library::Address(const char* name) {
  void* address = dlsym(handle_, name);
  if (address == nullptr) absl::StrAppend(&missing_, missing_.empty() ? "" : ", ", name);
  return address;
}

absl::Status Library::CheckComplete() const {
  if (missing_.empty()) return absl::OkStatus();
  return Refused(path_, " lacks ", missing_, "; install a later CANN");
}

absl::StatusOr<Acl> Acl::Load(const Settings& settings) {
  TJ_ASSIGN_OR_RETURN(Library library, Library::Open(settings, {"libacl_rt.so", "libascendcl.so"}));
  Acl acl{.path = library.path()};
#define TJ_FIND(function) library.Find(#function, acl.function)
  TJ_FIND(aclInit);
  TJ_FIND(aclFinalizeReference);
  TJ_FIND(aclGetRecentErrMsg);
  TJ_FIND(aclrtGetSocName);
  TJ_FIND(aclrtGetDeviceCount);
  TJ_FIND(aclrtGetDevice);
  TJ_FIND(aclrtSetDevice);
  TJ_FIND(aclrtResetDevice);
  TJ_FIND(aclrtRegDeviceStateCallback);
  TJ_FIND(aclrtGetCurrentContext);
  TJ_FIND(aclrtSetCurrentContext);
  TJ_FIND(aclrtGetHardwareSyncAddr);
  TJ_FIND(aclrtMalloc);
  TJ_FIND(aclrtFree);
  TJ_FIND(aclrtMallocHost);
  TJ_FIND(aclrtFreeHost);
  TJ_FIND(aclrtMemset);
  TJ_FIND(aclrtMemcpy);
  TJ_FIND(aclrtMemcpyAsync);
  TJ_FIND(aclrtCreateStream);
  TJ_FIND(aclrtStreamAbort);
  TJ_FIND(aclrtDestroyStreamForce);
  TJ_FIND(aclrtGetStreamResLimit);
  TJ_FIND(aclrtSynchronizeStreamWithTimeout);
  TJ_FIND(aclrtCreateEventExWithFlag);
  TJ_FIND(aclrtDestroyEvent);
  TJ_FIND(aclrtRecordEvent);
  TJ_FIND(aclrtSynchronizeEventWithTimeout);
  TJ_FIND(aclrtBinaryLoadFromData);
  TJ_FIND(aclrtBinaryUnLoad);
  TJ_FIND(aclrtBinaryGetFunction);
  TJ_FIND(aclrtGetErrorCodeFromExceptionInfo);
  TJ_FIND(aclrtLaunchKernelWithHostArgs);
  TJ_FIND(aclrtDeviceGetBareTgid);
  TJ_FIND(aclrtDeviceEnablePeerAccess);
  TJ_FIND(aclrtIpcMemGetExportKey);
  TJ_FIND(aclrtIpcMemSetImportPid);
  TJ_FIND(aclrtIpcMemImportByKey);
  TJ_FIND(aclrtIpcMemClose);
  TJ_RETURN_IF_ERROR(library.CheckComplete());
  TJ_FIND(aclsysGetVersionStr);
  TJ_FIND(aclmdlRICaptureGetInfo);
  TJ_FIND(aclrtBinarySetExceptionCallback);
#undef TJ_FIND
  return acl;
}

}  // namespace tilejit::ascend::card
