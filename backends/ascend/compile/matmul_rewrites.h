#pragma once

#include "backends/ascend/compile/options.h"
#include "backends/ascend/program/vocabulary.h"
#include "ir/graph/primitives.h"

namespace tilejit::ascend::compile {

// The same function, with matmuls that suit the cube. Its only integers are i8, so wider ones are
// multiplied digit by digit. Its loads cannot skip columns, so a weight that is every nth column of
// a tensor is multiplied whole, and the result is sliced: lowering would copy it at every call.
// Only a5's can scale along K, and only MX operands, so a left operand that is to be quantized to
// i8 is rounded beforehand. A deep matmul with too few results for the cores becomes a sum of
// matmuls over parts of K.
//
// The `call` of each node of the result is the NodeId that it came from.
ir::PrimitiveGraph RewriteMatmuls(Chip chip, const ir::PrimitiveGraph& graph,
                                  const Options& options);

}  // namespace tilejit::ascend::compile
