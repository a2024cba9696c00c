#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "absl/types/span.h"

#include "backends/backend.h"
#include "backends/task_pool.h"
#include "ir/graph/primitives.h"

namespace tilejit::eigen {

// The builds of the inner loops. kAvx2 also needs FMA and F16C.
enum class Isa : uint8_t { kBaseline, kAvx2 };

struct EvaluateOptions {
  // A token's bits do not depend on how many tokens share its call. Large matmuls get slower.
  bool batch_invariant = false;
  // The best build that may run, if this processor has what it needs.
  Isa max_isa = Isa::kAvx2;
  // If set, is shown the result of each GroupBy node.
  std::function<void(ir::NodeId, const int32_t*)> on_sort;
  // Takes this rank's part in an exchange. Only a graph that has one needs it.
  std::function<absl::Status(const ir::Exchange&, absl::Span<const Buffer>)> exchange;
};

// Computes the graph node by node, with no compilation. The buffers are in the order of the
// graph's parameters, and the caller has checked them against it. Bits do not depend on the pool.
//
// Fails with ir::BadIdError, as an exchange does, or with kResourceExhausted if memory runs out.
// Outputs are written last, and a scatter in place is undone, so a call that fails leaves them as
// they were.
absl::Status Evaluate(const ir::PrimitiveGraph& graph, absl::Span<const Buffer> inputs,
                      absl::Span<const Buffer> outputs, absl::Span<const int64_t> symbols,
                      TaskPool& pool, const EvaluateOptions& options = {});

}  // namespace tilejit::eigen
