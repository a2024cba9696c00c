#pragma once

#include <cstdint>
#include <optional>

#include "backends/eigen/machine.h"
#include "backends/eigen/tensor.h"
#include "ir/graph/primitives.h"
#include "ir/plan/plan.h"

// The primitives that make or follow ids. Each `out` is a dense temporary.
namespace tilejit::eigen {

void Gather(Machine& machine, int axis, const Tensor& source, const Tensor& ids, const Tensor& out);

// Writes `rows` at their ids in `x`, which may be any tensor of their type. Allocates nothing.
void Scatter(Machine& machine, int axis, const Tensor& ids, const Tensor& rows, const Tensor& x);

void TopK(Machine& machine, const Tensor& given, bool descending, const Tensor& out);

// Returns the first bad id, if there is one.
std::optional<ir::IdStatus> CheckIds(Machine& machine, const ir::primitive::CheckIds& op,
                                     const Tensor& ids, int64_t limit, const Tensor& out);

void GroupBy(Machine& machine, const ir::primitive::GroupBy& op, const Tensor& ids,
             absl::Span<const int64_t> symbols, const Tensor& out);

}  // namespace tilejit::eigen
