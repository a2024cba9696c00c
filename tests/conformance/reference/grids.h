#pragma once

#include <cstdint>
#include <vector>

namespace tilejit::reference {

// The points that an index of one of GGUF's IQ types chooses from.
struct Grid {
  // The value that point `index` gives to value `i` of a block.
  int At(int index, int i) const { return values[index * width + i % width]; }

  int width;
  std::vector<int8_t> values;  // Point after point.
};

struct Grids {
  Grid iq1;
  Grid iq2_xxs;
  Grid iq2_xs;
  Grid iq2_s;
  Grid iq3_xxs;
  Grid iq3_s;
};

// The points are the only numbers that the reference takes from the library. A test pins them to
// ggml's by their checksums.
const Grids& IqGrids();

}  // namespace tilejit::reference
