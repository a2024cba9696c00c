#pragma once

namespace tilejit::ir {

// An output that a call places in the memory of an input, element for element.
struct Alias {
  int output;
  int input;
  bool operator==(const Alias&) const = default;
};

}  // namespace tilejit::ir
