#include "backends/ascend/compile/matmul_loops.h"

#include "backends/ascend/compile/matmul_tiles.h"

namespace tilejit::ascend::compile {
namespace {

// The sizes are constants, and whole steps.
void EmitResident(const CubeTiling& tiling, const ir::MatmulTiles& tiles,
                  const ir::tile::Piece& span, ir::MatmulKernel& kernel) {
  using ir::tile::Piece;
  using Values = ir::MatmulKernel::Values;
  ir::tile::KernelBuilder& out = kernel.out();
  const ir::tile::Tiling parts{tiling.resident->depth, tiling.granule};
  out.Sweep(kernel.depth(), parts, {}, [&](const Piece& part, const Values&) {
    const ir::tile::Value staged = kernel.StageLeft(part);
    return out.For(0, span.size, tiling.cols, {}, [&](Piece cols, const Values&) {
      cols.start = out.Add(span.start, cols.start);
      if (kernel.width().KnownMultiple() % cols.box == 0) cols.size = cols.box;
      const auto step = [&](Piece depth, const Values& sums) {
        const ir::tile::Index first = out.Mul(depth.start, tiling.depth);
        depth = {out.Add(part.start, first), tiling.depth, tiling.depth};
        const ir::tile::Value left =
            out.Make<ir::tile::op::Move>(TileOver(out.type(staged).dtype, kernel.rows(), depth,
                                                  ir::tile::Space::kLeft, tiles.left),
                                         staged, first);
        return kernel.Accumulate(sums, left, depth, cols, ir::tile::Layout::kZn);
      };
      const Values sums = out.For(0, part.box / tiling.depth, 1, kernel.Zeros(cols), step);
      kernel.Finish(cols, sums, part.start == 0 ? std::nullopt : std::optional(part.start));
      return Values{};
    });
  });
}

}  // namespace

void EmitMatmulLoops(Chip chip, const Options& options, ir::MatmulKernel& kernel) {
  using ir::tile::Layout;
  const ir::MatmulProblem problem = kernel.Problem();
  const CubeTiling tiling = ChooseMatmulTiles(chip, problem, options);
  const bool by_columns = problem.depth_contiguous && problem.packing.depth != 1;
  const ir::MatmulTiles tiles{.rows = tiling.rows,
                              .cols = tiling.resident ? tiling.resident->cols : tiling.cols,
                              .granule = tiling.granule,
                              .left = chip == Chip::kA2A3 ? Layout::kZz : Layout::kNz,
                              .acc = Layout::kNz,
                              .left_stage = Layout::kNz,
                              .right_stage = by_columns ? Layout::kZn : Layout::kNz};
  kernel.ForEachTask(tiles, [&](const ir::tile::Piece& cols) {
    tiling.resident ? EmitResident(tiling, tiles, cols, kernel)
                    : kernel.EmitBlock(cols, tiling.depth, Layout::kZn);
  });
}

}  // namespace tilejit::ascend::compile
