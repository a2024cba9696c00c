#pragma once

#include "ir/graph/expr.h"

// Rounds floats to the blocks of a quantized type, to the very bytes that ggml's reference gives.
namespace tilejit::ir {

// Whether the format is one whose scale follows from a block's extremes. Others need a search.
bool HasBlockEncoder(DType format);

// The bytes of `x`, whose rows are whole blocks, as [.., blocks, bytes of a block].
Expr EncodeBlocks(Expr x, DType format);

}  // namespace tilejit::ir
