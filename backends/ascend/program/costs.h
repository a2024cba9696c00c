#pragma once

#include <cstdint>

#include "backends/ascend/program/instructions.h"
#include "backends/ascend/program/vocabulary.h"

// What things cost in modelled cycles: the simulator charges these, and the compiler may choose by
// them. They know sizes, and nothing of layouts. docs/ascend-timing.md gives each figure's source.
// A test freezes them: they change for a measurement on a card, and for nothing else.
namespace tilejit::ascend {

// What the vector unit works on in one step.
inline constexpr int64_t kRepeatBytes = 256;
inline constexpr int64_t kL2LineBytes = 512;
// From the end of a transfer to or from global memory until its bytes have arrived. The scalar unit
// waits as long for each line that its cache lacks.
inline constexpr int64_t kGlobalLatency = 214;
// However few its bytes, a transfer to or from global memory holds its pipe so long.
inline constexpr int64_t kLeastTransferCycles = 64;

// What the scalar unit takes beyond a statement's one cycle: for a read of UB or of its cache; for
// a quotient or remainder that no shift gives; and for a flush, without and with lines to write.
inline constexpr int64_t kScalarReadCycles = 8;
inline constexpr int64_t kScalarDivideCycles = 32;
inline constexpr int64_t kCleanFlushCycles = 24;
inline constexpr int64_t kDirtyFlushCycles = 900;

// From the last core's arrival at a barrier of all cores until they go on.
inline constexpr int64_t kSyncAllCycles = 1800;

// What all the cores of a chip share. Rates are in bytes a cycle.
struct ChipRates {
  double cycles_per_second;
  double hbm;
  double l2;
  int64_t l2_bytes;
  int64_t cube_launch_cycles;    // Of a kernel that has a cube body.
  int64_t vector_launch_cycles;  // Of any other.

  int64_t LaunchCycles(bool has_cube) const {
    return has_cube ? cube_launch_cycles : vector_launch_cycles;
  }
};

const ChipRates& RatesOf(Chip chip);

struct Cost {
  int64_t busy = 0;     // Until the pipe can start its next instruction.
  int64_t latency = 0;  // From then until the result is there. Only a flag or a barrier waits.

  int64_t total() const { return busy + latency; }
  bool operator==(const Cost&) const = default;
};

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

// For one core that has global memory to itself.
Cost CopyCost(Chip chip, Route route, int64_t bytes);

Cost MatmulCost(Chip chip, int operand_bits, int64_t m, int64_t k, int64_t n);
// Multiplications and additions that one cube can do in a cycle.
int64_t CubeOperations(Chip chip, int operand_bits);

// For `rows` rows of `row_bytes` in the widest operand. The library takes adjacent rows of an
// elementwise instruction as one, and so should the caller.
Cost VectorCost(Chip chip, Op op, Type type, int64_t rows, int64_t row_bytes);

}  // namespace tilejit::ascend
