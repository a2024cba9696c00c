#pragma once

#include <vector>

#include "absl/types/span.h"

#include "ir/lower/context.h"
#include "ir/lower/fusion.h"

// Finds where the order of the launches lets memory be overwritten.
namespace tilejit::ir {

// Has each scatter overwrite the scatter that it updates, if no later group reads that.
void ChainScatters(LoweringContext& context, absl::Span<const FusionGroup> groups);

// Those of the graph's aliases with which the launches read no element of the input after they have
// overwritten it. An alias is left out unless that is proved.
std::vector<Alias> SafeAliases(const LoweringContext& context,
                               absl::Span<const FusionGroup* const> group_of_launch);

}  // namespace tilejit::ir
