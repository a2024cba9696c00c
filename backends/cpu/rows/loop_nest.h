#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/emit/frame.h"

namespace tilejit::cpu {

// Where the values of a tile go.
struct Sink {
  tile::Value tile;
  Rows to;
  tile::Index col_stride = 1;
  std::optional<ir::ScalarOp> reduce;  // Then `to` has one column.
  // Later passes read this tile from `to`: the sink's own, or the result of its reduction.
  std::optional<tile::Value> defines;
  const tile::Address* address = nullptr;  // Of `to`, unless that is scratch.
};

// Memory that a loop nest should fetch while it computes, in step with its own columns.
struct Ahead {
  Rows rows;
  ir::DType dtype;
};

// Whether one loop nest can serve both tiles.
bool HaveSameExtents(const tile::TileType& a, const tile::TileType& b);

// Writes one loop nest that serves all the sinks, which share what their recipes have in common.
// Only the last may reduce.
void WriteLoopNest(Frame& frame, const std::vector<Sink>& sinks,
                   const std::vector<Ahead>& ahead = {});

}  // namespace tilejit::cpu
