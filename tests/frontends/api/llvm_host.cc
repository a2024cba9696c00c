// A host that has loaded an LLVM of its own first, and compiles with it before and after tilejit
// does.

#include <dlfcn.h>
#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/Target.h>

#include <cstdio>
#include <tilejit/tilejit.hpp>

namespace {

// Compiles and runs a function that returns `value`.
int ThroughHostsLlvm(int value) {
  LLVMModuleRef module = LLVMModuleCreateWithName("host");
  LLVMValueRef function =
      LLVMAddFunction(module, "f", LLVMFunctionType(LLVMInt32Type(), nullptr, 0, 0));
  LLVMBuilderRef builder = LLVMCreateBuilder();
  LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlock(function, ""));
  LLVMBuildRet(builder, LLVMConstInt(LLVMInt32Type(), value, 0));
  LLVMDisposeBuilder(builder);
  LLVMExecutionEngineRef engine;
  char* error;
  if (LLVMCreateJITCompilerForModule(&engine, module, 0, &error)) return -1;
  const int result = reinterpret_cast<int (*)()>(LLVMGetFunctionAddress(engine, "f"))();
  LLVMDisposeExecutionEngine(engine);
  return result;
}

float ThroughTilejit(float x) {
  namespace tj = tilejit;
  const tj::Function square(tj::Engine({.fallback = false, .disk_cache = false}),
                            tj::Graph("input x: f32[1]\noutput y = x * x"));
  float y = 0;
  const tj::Status status = square({{&x, {1}}}, {{&y, {1}}});
  std::fputs(status.message(), stderr);
  return y;
}

}  // namespace

int main() {
  LLVMLinkInMCJIT();
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  const int before = ThroughHostsLlvm(1);
  const float ours = ThroughTilejit(3);
  const int after = ThroughHostsLlvm(2);
  Dl_info hosts;
  dladdr(dlsym(RTLD_DEFAULT, "LLVMModuleCreateWithName"), &hosts);
  std::printf("%d %g %d beside %s\n", before, ours, after, hosts.dli_fname);
  return before == 1 && ours == 9 && after == 2 ? 0 : 1;
}
