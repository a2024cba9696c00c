#pragma once

#include "ir/graph/primitives.h"

namespace tilejit::ascend::compile {

// The same function, with products that suit the cube. Its only integers are i8, so wider ones are
// multiplied digit by digit. Its loads cannot skip columns, so a weight that is every nth column of
// a tensor is multiplied whole, and the result is sliced: lowering would copy it at every call.
//
// The `call` of each node of the result is the NodeId that it came from.
ir::PrimitiveGraph RewriteProducts(const ir::PrimitiveGraph& graph);

}  // namespace tilejit::ascend::compile
