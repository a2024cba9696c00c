#pragma once

#include "backends/ascend/compile/scope.h"
#include "ir/tile/pitch.h"

namespace tilejit::ascend::compile {

// The cube takes so many bytes of K at a time, from operands that are deeper. A float's sum is then
// cut at the same places whatever the tile, so a row's bits do not depend on its batch.
inline constexpr int64_t kSliceBytes = 128;

// Lowers the ops on tiles in L1 and in the L0 buffers.
class Cube {
 public:
  explicit Cube(Scope& scope)
      : scope_(scope),
        out_(scope.out()),
        pitches_(scope.kernel(), scope.ranges()),
        held_(scope.kernel()) {}

  void Load(const ir::tile::op::Load& load);
  void Move(const ir::tile::op::Move& move);
  void Zero(ir::tile::Value accumulator);
  void Multiply(const ir::tile::op::Mma& mma);
  void Narrow(const ir::tile::op::Narrow& narrow);
  void Store(const ir::tile::op::Store& store);
  void Push(ir::tile::Value accumulator);

  // An accumulator stays where it is through the loop that carries it.
  void BeginTrip(const ir::tile::op::Carry& carry, const Expr& start, const Expr& begin);
  void EndLoop(const ir::tile::op::Carry& carry, bool makes_a_trip);

 private:
  struct Held {
    TileId tile;  // An operand stays in L1 until it is multiplied.
    // Nothing can clear an accumulator. While this holds, it is zero in name only, and the next
    // matmul overwrites it.
    Expr untouched;
    Expr first_col;                // Of a left operand in its tile.
    std::optional<TileId> scales;  // Of an MX operand.
  };

  void LoadPacked(const ir::tile::op::Load& load);
  void LoadScaled(const ir::tile::op::Load& load);
  TileId Declare(Space space, Type type, const Extent& extent, bool compact);
  // Brings `depth` of an operand into L0, from `start` along K on.
  TileId Fetch(Space space, const Held& staged, const Expr& start, int64_t box, const Expr& depth);
  bool RequireSum(ir::tile::Value accumulator);
  bool IsCompact(ir::tile::Value accumulator, ir::tile::Pitches::Reader reader);

  Scope& scope_;
  Emitter& out_;
  ir::tile::Pitches pitches_;
  ir::tile::ValueMap<Held> held_;
};

}  // namespace tilejit::ascend::compile
