#pragma once

#include <optional>

#include "backends/cpu/emit/frame.h"
#include "ir/lower/target.h"

// Tiles whose columns, and not whose rows, are adjacent elements in memory. They pass through
// scratch, in square blocks that are transposed in registers.
namespace tilejit::cpu {

// The tiles for the problem's form, given those for the plain one.
ir::RowSchedule ForForm(const ir::RowProblem& problem, ir::RowSchedule plain);

bool IsTransposed(const tile::TileType& type, const tile::Address& address);
// If the tile is best read by way of scratch, copies its rows there and returns them.
std::optional<Rows> StageLoad(Frame& frame, const tile::op::Load& load);
void StoreTransposedTile(Frame& frame, tile::Value tile, Rows scratch, const tile::Address& to);

}  // namespace tilejit::cpu
