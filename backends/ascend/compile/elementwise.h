#pragma once

#include <optional>
#include <vector>

#include "absl/types/span.h"

#include "backends/ascend/compile/vec.h"
#include "ir/math/program.h"
#include "ir/math/scalar_op.h"
#include "ir/types/dtype.h"

namespace tilejit::ascend::compile {

// A vec tile of the tile IR. Its forms are all emitted when it is made, and those that nothing
// reads are pruned afterwards.
struct VecValue {
  // Each makes the other forms from the one given.
  static VecValue FromWide(ir::DType dtype, const Vec& wide);
  static VecValue FromStored(ir::DType dtype, const Vec& stored);
  static VecValue FromMask(const Mask& mask);

  // As global memory holds it.
  Vec Stored() const;

  ir::DType dtype;
  // What arithmetic works on, since a2a3 has none for bf16 or bytes: f32 for a float, i64 for
  // itself, and i32 for the rest.
  Vec wide;
  std::optional<Vec> stored;     // If it came from there, or from a rounding.
  std::optional<Mask> mask;      // Of a bool.
  std::optional<Vec> unrounded;  // If these are those, rounded: a cast to an integer can round too.
  std::optional<Vec> numbers;    // The unrounded lanes with 0 for NaN, if that comes cheaply.
  bool magnitudes = false;       // No sign bit is set, not even a NaN's.
};

// An integer of the scalar unit in every lane.
VecValue SplatIndex(Emitter& out, const Expr& index, ir::DType dtype, const Extent& extent);
// Repeats the first lane of a one-row tile.
Vec BroadcastLane(const Vec& x, const Extent& extent);
VecValue Map(ir::ScalarOp op, absl::Span<const VecValue> operands, ir::DType result);
VecValue LookUp(absl::Span<const int32_t> table, const VecValue& indices);
VecValue RunProgram(const ir::ScalarProgram& program, const std::vector<VecValue>& inputs);
// As ReduceRows.
VecValue Reduce(ir::ScalarOp op, const VecValue& x, bool may_have_nans);
// The running sums along each row.
VecValue Scan(const VecValue& x);

}  // namespace tilejit::ascend::compile
