#pragma once

#include "absl/types/span.h"

#include "backends/ascend/compile/vec.h"
#include "ir/math/scalar_op.h"

// a2a3's vector unit can only convert i64, and a5's cannot compare or select it. It is meant for
// ids, which are few, so the scalar unit computes it lane by lane.
namespace tilejit::ascend::compile {

// Any arithmetic op but kDiv, a comparison or kSelect. A bool is i32 lanes of 0 and 1.
Vec MapWide(ir::ScalarOp op, absl::Span<const Vec> operands);
// As ReduceRows.
Vec ReduceWideRows(ir::ScalarOp op, const Vec& x);
// The running sums along each row.
Vec ScanWideRows(const Vec& x);

}  // namespace tilejit::ascend::compile
