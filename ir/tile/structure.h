#pragma once

#include <optional>
#include <string>

#include "ir/tile/tile_ir.h"

namespace tilejit::ir::tile {

struct Violation {
  const Op* op;  // Null if the kernel's header is at fault.
  std::string message;
};

// The first half of Verify, which makes a kernel safe to analyse: each value is defined once and is
// in scope where it is used, tiles and indices are not mixed up, every number that refers to
// something is in range, and an accumulator is not used after a matmul has replaced it.
std::optional<Violation> CheckStructure(const Module& module, const Kernel& kernel);

}  // namespace tilejit::ir::tile
