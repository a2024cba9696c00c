#pragma once

#include <vector>

#include "ir/lower/context.h"
#include "ir/lower/fusion.h"

namespace tilejit::ir {

// The axes that a kernel walks. Axes that every access steps through evenly are merged, so a dense
// [batch, tokens, hidden] is two axes; what remains beyond a tile's two becomes part of the grid.
struct Domain {
  struct Axis {
    Dim extent = 1;
    int source = -1;   // The innermost of the group's axes that it covers; -1 for none.
    int64_t step = 1;  // Of an outer axis, from one task to the next.
  };

  std::vector<Axis> outer;
  Axis rows;
  Axis cols;
  // With kColumns, `rows` is the group's last axis, which is the one that is reduced.
  RowProblem::Form form = RowProblem::Form::kPlain;
};

Domain ChooseDomain(LoweringContext& context, const FusionGroup& group);

// `placement`, of a node of this `shape`, with one stride for each of the group's `rank` axes: 0
// where the node broadcasts.
Placement Aligned(Placement placement, const Shape& shape, size_t rank);

// The source of a gather, aligned, with stride 0 along the axis that the ids choose from.
Placement GatherSource(LoweringContext& context, const Node& gather, size_t rank);

}  // namespace tilejit::ir
