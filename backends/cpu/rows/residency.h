#pragma once

#include "ir/tile/tile_ir.h"

namespace tilejit::cpu {

// Most tiles never exist on a CPU: a chain of loads and maps is evaluated in registers, inside the
// one vector loop that stores or reduces it. A tile is kept in scratch only if more than one loop
// needs it, and it is dearer to compute again than to load.
struct Residency {
  bool kept = false;
  int users = 0;
  bool is_cheap = true;  // To evaluate, from tiles that are in memory anyway.
};

ir::tile::ValueMap<Residency> PlanResidency(const ir::tile::Kernel& kernel);

}  // namespace tilejit::cpu
