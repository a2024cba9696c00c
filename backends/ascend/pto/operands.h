#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/ascend/program/program.h"

// A program's operands as PTO-ISA names and counts them. Its C++ and its IR agree on these.
namespace tilejit::ascend {

// No pipe stands for all of them.
std::string PipeName(std::optional<Pipe> pipe);
std::array<std::string, 3> FlagArguments(const Flag& flag);
std::string ModeName(Comparison comparison);
std::string ModeName(Rounding rounding);
std::string ModeName(Saturation saturation);

// From the start of the tile's buffer, even for a view.
Expr AddressOf(const Body& body, const Tile& tile);

// The library counts the extents of e2m1x2 in values, and only its pointers in bytes.
Tile InValues(Tile tile);
// So it does the origin of an extract.
std::vector<Operand> OperandsInValues(const Body& body, const Instruction& instruction);

// The on-chip end of a load or a store. Its valid shape is that of the global end too.
const Tile& TransferredTile(const Body& body, const Instruction& transfer);
// Whether it holds MX scales in L1, whose loads have global layouts of their own.
bool HoldsScales(const Tile& tile);

// The NZ tile that has the bytes of a ZN tile: its transpose.
Tile Turned(Tile tile);

// The library loads fractals only as NZ.
struct FractalLoad {
  std::optional<Tile> turned;  // Takes the place of a ZN tile.
  // The global shape is [1, strips, fractals, 16, block].
  Expr strips;
  Expr fractals;
  int64_t block;
  Expr strip_stride;
};

std::optional<FractalLoad> AsFractalLoad(const Body& body, const Instruction& instruction);

}  // namespace tilejit::ascend
