#pragma once

#include <cstdint>
#include <optional>
#include <random>

#include "backends/ascend/program/program.h"

namespace tilejit::ascend {

// The mistakes that a compiler pass might make.
enum class Mutation : uint8_t {
  kDropWait,
  kDropSetAndWait,  // Which leaves the flags balanced.
  kDropBarrier,
  kClearCompact,
  kShiftAddress,
  kWidenValidRows,
  kSwapType,
};

template <>
inline constexpr auto kNames<Mutation> =
    WordList("drop a wait", "drop a set and its wait", "drop a barrier", "clear compact",
             "shift an address", "widen valid rows", "swap in an illegal type");

// Makes the mistake at one random place, or gives nothing if there is no place for it.
std::optional<Program> Mutate(Program program, Mutation mutation, std::mt19937& random);

}  // namespace tilejit::ascend
