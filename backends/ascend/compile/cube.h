#pragma once

#include "backends/ascend/compile/scope.h"
#include "ir/tile/pitch.h"

namespace tilejit::ascend::compile {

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

  // An accumulator stays where it is through the loop that carries it.
  void BeginTrip(const ir::tile::op::Carry& carry, const Expr& start, const Expr& begin);
  void EndLoop(const ir::tile::op::Carry& carry, bool makes_a_trip);

 private:
  struct Held {
    TileId tile;
    // Nothing can clear an accumulator. While this holds, it is zero in name only, and the next
    // product overwrites it.
    Expr untouched;
  };

  TileId Declare(ir::tile::Value value, bool compact);
  bool IsCompact(ir::tile::Value accumulator, ir::tile::Pitches::Reader reader);

  Scope& scope_;
  Emitter& out_;
  ir::tile::Pitches pitches_;
  ir::tile::ValueMap<Held> held_;
};

}  // namespace tilejit::ascend::compile
