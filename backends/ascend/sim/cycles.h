#pragma once

#include <cstdint>

#include "backends/ascend/program/instructions.h"
#include "backends/ascend/sim/grid.h"

// What instructions cost, after the vendor's published cost models. Nothing here was measured, and
// cores do not contend for global memory.
namespace tilejit::ascend::sim {

// What the vector unit works on in one step.
inline constexpr int64_t kRepeatBytes = 256;

enum class Route : uint8_t {
  kGlobalToUb,
  kGlobalToL1,
  kUbToGlobal,
  kAccToGlobal,
  kAccToCore,
  kL1ToLeft,
  kL1ToRight,
  kL1ToOther
};

int64_t CopyCycles(Route route, Type type, Shape shape);
int64_t ProductCycles(Chip chip, Type operand, int64_t m, int64_t k, int64_t n);
// `shape` is that of the largest operand.
int64_t VectorCycles(Chip chip, Op op, Type type, Shape shape);

}  // namespace tilejit::ascend::sim
