#pragma once

#include "ir/lower/context.h"
#include "ir/lower/fusion.h"

namespace tilejit::ir {

// A tile of i32 that orders as TopK ranks `x`: the two zeros are one, and NaN is highest. Of a type
// narrower than 32 bits, the key's top bits alone tell values apart.
tile::Value OrderKey(tile::KernelBuilder& out, tile::Value x, bool reversed);

// Whether a TopK only finds the largest value of each row, and the target can do that in one pass.
bool IsArgmax(const Node& topk, const Target::Abilities& abilities);

// Whether a TopK's rows are so short that sorting each in a tile is the fastest way.
bool SortsInTile(const PrimitiveGraph& graph, const Node& topk, const Target::Abilities& abilities);

// Whether a row kernel should make a TopK's choices: in one of those two ways, or in a round each.
bool ChoosesInRowKernel(const PrimitiveGraph& graph, const Node& topk,
                        const Target::Abilities& abilities);

// Any other TopK, in time that is linear in the row's width, whatever k and the values are.
void EmitSortKernels(LoweringContext& context, const FusionGroup& group);

}  // namespace tilejit::ir
