#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/conformance/harness/data.h"
#include "tests/conformance/harness/memory.h"

namespace tilejit::conformance {

struct RandomGraph {
  std::string text;
  Sizes sizes;
  std::vector<Layout> layouts;
};

// A valid graph that is hard to fuse: values with several users, several outputs, views between
// ops, reductions that feed matmuls, expert blocks, and outputs in place.
RandomGraph MakeRandomGraph(uint64_t seed);

}  // namespace tilejit::conformance
