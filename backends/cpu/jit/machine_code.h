#pragma once

#include <string>

#include "absl/status/statusor.h"

#include "backends/cpu/isa.h"
#include "ir/tile/tile_ir.h"

namespace tilejit::cpu {

enum class CodeForm : uint8_t { kLlvmText, kAssembly, kObject };

// Each call has an LLVM context of its own, so calls may overlap and leave nothing behind.
absl::StatusOr<std::string> GenerateCode(const ir::tile::Module& module, const Isa& isa,
                                         CodeForm form);

absl::string_view LlvmVersion();

}  // namespace tilejit::cpu
