#pragma once

#include <memory>
#include <set>

#include "engine/function_state.h"
#include "engine/warm/warm_list.h"

namespace tilejit::engine {

// The workspace and the code that the calls warmed up so far need.
struct Prepared {
  int64_t workspace_bytes = 0;
  std::set<std::shared_ptr<Code>> code;
};

// Gets the code for `call` at every size of its ranges.
absl::Status WarmUp(FunctionState& function, const WarmCall& call, int workers, Prepared& prepared);

// The first keys of a dense [heads, keys, dim] cache are not dense. If `call`, which has been
// warmed up with `operands`, has such caches, gets the code for those views of them too.
absl::Status WarmUpCachePrefixes(FunctionState& function, const Operands& operands, WarmCall call,
                                 int workers, Prepared& prepared);

}  // namespace tilejit::engine
