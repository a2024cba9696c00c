#pragma once

#include <optional>
#include <vector>

#include "backends/ascend/program/program.h"

namespace tilejit::ascend::compile {

// How long an owner's bytes are needed: from its declaration to the last statement of that block
// that uses it, with all that is nested there. Times count statements in the order of the text.
struct LiveRange {
  TileId owner;
  int first = 0;
  int last = 0;
  bool repeats = false;      // It is declared in a loop.
  bool transferred = false;  // It is filled or emptied by a pipe that only moves data.
  bool scalar = false;       // The scalar unit reads or writes it.
  bool popped = false;
  std::optional<Pipe> first_pipe;
  std::optional<Pipe> last_pipe;

  // Sharing its bytes with the vector unit's own tiles would make a pipe wait for that unit.
  bool WantsSlot() const { return transferred || scalar; }
};

// In the order of the declarations.
std::vector<LiveRange> LiveRangesOf(Chip chip, const Body& body);

}  // namespace tilejit::ascend::compile
