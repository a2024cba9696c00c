#include "tests/conformance/reference/grids.h"

#include "ir/formats/codebooks.h"

namespace tilejit::reference {
namespace {

// An entry holds `width` ranks of `bits` each, lowest first, which pick from the grid's `levels`.
Grid Unpacked(const ir::Codebook& codebook, int width, int bits,
              const std::vector<int8_t>& levels) {
  Grid grid{width};
  for (const int entry : codebook.entries) {
    for (int i = 0; i < width; ++i)
      grid.values.push_back(levels.at((entry >> i * bits) % (1 << bits)));
  }
  return grid;
}

}  // namespace

const Grids& IqGrids() {
  static const Grids grids = {
      .iq1 = Unpacked(ir::Iq1Grid(), 8, 2, {-1, 0, 1}),
      .iq2_xxs = Unpacked(ir::Iq2XxsGrid(), 8, 2, {8, 25, 43}),
      .iq2_xs = Unpacked(ir::Iq2XsGrid(), 8, 2, {8, 25, 43}),
      .iq2_s = Unpacked(ir::Iq2SGrid(), 8, 2, {8, 25, 43}),
      .iq3_xxs = Unpacked(ir::Iq3XxsGrid(), 4, 3, {4, 12, 20, 28, 36, 44, 52, 62}),
      .iq3_s = Unpacked(ir::Iq3SGrid(), 4, 3, {1, 3, 5, 7, 9, 11, 13, 15}),
  };
  return grids;
}

}  // namespace tilejit::reference
