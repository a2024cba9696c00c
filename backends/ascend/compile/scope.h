#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

#include "backends/ascend/compile/emitter.h"
#include "backends/ascend/compile/transfer.h"
#include "ir/tile/ranges.h"
#include "ir/tile/tile_ir.h"

namespace tilejit::ascend::compile {

// An op on indices, which must not overflow.
Expr ScalarExpr(ir::ScalarOp op, const std::vector<Expr>& operands);

// Some of the rows and columns of a vec tile.
struct Part {
  Expr row;
  Expr col;
  Extent extent;
};

// A kernel's indices as expressions of the scalar unit, and all that is made of indices.
class Scope {
 public:
  // Both arguments must outlive this.
  Scope(Emitter& out, const ir::tile::Kernel& kernel)
      : out_(out), kernel_(kernel), ranges_(kernel), indices_(kernel) {}

  Emitter& out() const { return out_; }
  const ir::tile::Kernel& kernel() const { return kernel_; }
  const ir::tile::Ranges& ranges() const { return ranges_; }

  // The first refusal ends the lowering.
  void Fail(const absl::Status& status);
  // The line of the op that is being lowered, if it was parsed from text.
  int& line() { return line_; }
  const absl::Status& status() const { return status_; }

  Expr operator[](ir::tile::Index index) const;
  void Define(ir::tile::Value value, Expr expr) { indices_[value] = std::move(expr); }
  // Defines the size of the piece at `start`, when a span that ends at `end` is cut into `step`s.
  void DefineSize(ir::tile::Value size, const Expr& start, const Expr& end, int64_t step);
  // What a mutable variable holds now.
  void Snapshot(ir::tile::Value value, VariableId variable);
  void Compute(const ir::tile::op::Arith& arith);

  // While there is one, each tile stands for this part of itself, along the axes that it has.
  std::optional<Part>& part() { return part_; }
  Part PartOf(ir::tile::Value tile) const;
  Extent ExtentOf(ir::tile::Value tile) const { return PartOf(tile).extent; }
  // The global elements that `tile` is loaded from or stored to.
  Window WindowOf(const ir::tile::Address& address, ir::tile::Value tile) const;
  GlobalView ElementOf(int buffer, ir::tile::Index offset) const;
  // For the tile that is loaded.
  std::string NameOf(const ir::tile::op::Load& load) const;

 private:
  Emitter& out_;
  const ir::tile::Kernel& kernel_;
  ir::tile::Ranges ranges_;
  ir::tile::ValueMap<Expr> indices_;
  std::optional<Part> part_;
  absl::Status status_;
  int line_ = 0;
};

}  // namespace tilejit::ascend::compile
