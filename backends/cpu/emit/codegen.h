#pragma once

#include <memory>

#include "backends/cpu/isa.h"
#include "ir/tile/tile_ir.h"

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace tilejit::cpu {

// Writes what ir::Lower made for a CpuTarget as LLVM IR, with explicit vectors. The module exports
// one KernelTable (see kernel_table.h) and refers to no outside symbol.
std::unique_ptr<llvm::Module> GenerateLlvm(const ir::tile::Module& module, const Isa& isa,
                                           llvm::LLVMContext& context);

}  // namespace tilejit::cpu
