#pragma once

#include <cstdint>

#include "backends/backend.h"

// The contract between generated code and its loader.
namespace tilejit::cpu {

// Runs one task of a kernel, whose grid has had so many halvings.
using KernelFunction = void (*)(const Buffer* buffers, const int64_t* symbols, void* scratch,
                                int64_t task, int64_t halvings);

inline constexpr char kKernelTableSymbol[] = "tilejit_kernels";

struct KernelTable {
  int64_t scratch_bytes;
  int64_t count;
  const KernelFunction* kernels;
};

}  // namespace tilejit::cpu
