#pragma once

#include <cstdint>

#include "absl/types/span.h"

#include "backends/ascend/compile/vec.h"

// Moving lanes about within UB, and the constant tables that say where.
namespace tilejit::ascend::compile {

// One row of i32, which the scalar unit writes.
Vec ConstantRow(Emitter& out, absl::string_view name, absl::Span<const int32_t> numbers);
// One row of i32: first, first + 1, ...
Vec CountingRow(Emitter& out, const Expr& first, int64_t count, const Expr& valid);

// Each lane takes the element of `source`'s box that its i32 in `indices` names, in row-major
// order.
Vec GatherLanes(const Vec& source, const Vec& indices);
// Lane (r, c) takes element (rows[r], cols[c]) of `source`. Both are one row of i32.
Vec GatherGrid(const Vec& source, const Vec& rows, const Vec& cols);

}  // namespace tilejit::ascend::compile
