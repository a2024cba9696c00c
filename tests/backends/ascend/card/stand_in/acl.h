#pragma once

#include <cstddef>
#include <cstdint>

// The functions that tests call as a host would. They are declared apart from the library's own
// table, so that the two can disagree.
#pragma GCC visibility push(default)
extern "C" {

int aclInit(const char* config);
int aclFinalizeReference(uint64_t* left);
int aclrtSetDevice(int32_t device);
int aclrtResetDevice(int32_t device);
int aclrtResetDeviceForce(int32_t device);
int aclrtCreateContext(void** context, int32_t device);
int aclrtGetCurrentContext(void** context);
int aclrtMalloc(void** memory, size_t bytes, int policy);
int aclrtFree(void* memory);
int aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, int kind);
int aclrtCreateStream(void** stream);
int aclrtDestroyStreamForce(void* stream);
int aclrtSynchronizeStreamWithTimeout(void* stream, int32_t ms);
int aclmdlRICaptureBegin(void* stream, int mode);
int aclmdlRICaptureEnd(void* stream, void** graph);
int aclmdlRIExecuteAsync(void* graph, void* stream);
int aclmdlRIDestroy(void* graph);
int aclrtBinaryLoadFromData(const void* data, size_t bytes, const void* options, void** binary);
int aclrtBinaryUnLoad(void* binary);
int aclrtBinaryGetFunction(void* binary, const char* name, void** function);
int aclrtLaunchKernelWithHostArgs(void* function, uint32_t blocks, void* stream, void* options,
                                  void* arguments, size_t bytes, void* placeholders, size_t count);
}
#pragma GCC visibility pop
