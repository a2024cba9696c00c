#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/sim/lanes.h"
#include "backends/ascend/sim/units.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {
namespace {

Endpoint EndOf(const LiveTile& tile) { return {tile.type->space, tile.type->layout}; }

absl::Status CheckTransfer(Chip chip, Op op, Endpoint from, Type from_type, Endpoint to,
                           Type to_type) {
  const bool types_fit = from.space == Space::kAcc ? AllowsDrain(from_type, to_type)
                                                   : ByteSize(from_type) == ByteSize(to_type);
  if (types_fit && FindPath(chip, op, from, to)) return absl::OkStatus();
  return Fault("the chip has no such transfer");
}

absl::Status CheckStride(CoreState& core, const LiveTile& tile, const GlobalView& view) {
  const Grid grid = tile.grid();
  if (grid.Lines(tile.valid) == 1) return absl::OkStatus();
  const int64_t stride = core.Evaluate(view.stride);
  if (view.is_fractal()) {
    const Shape unit = tile.unit();
    const bool whole = tile.valid.rows % unit.rows == 0 && tile.valid.cols % unit.cols == 0;
    if (whole && stride % kFractal == 0 && stride >= grid.Lines(tile.valid))
      return absl::OkStatus();
    return Fault("the tile is not whole fractals of a matrix of ", stride, " lines");
  }
  const int64_t least = tile.type->space == Space::kUb ? grid.Length(tile.valid) : 0;
  const int64_t most = MaxStride(core.chip(), tile.type->space, view.type);
  if (stride >= least && stride <= most) return absl::OkStatus();
  return Fault("the instruction holds a stride of ", least, " to ", most, ", not ", stride);
}

// An accumulator of f32 may narrow on its way out.
void Deliver(const Surface& from, const Surface& to) {
  if (from.grid.element_bytes() == to.grid.element_bytes()) return Copy(from, to);
  Encode(Decode<float>(from), to);
}

template <typename T>
void AddTo(const Surface& from, const Surface& to) {
  // Global memory has no record of undefined bytes, which Decode needs.
  std::vector<uint8_t> data(to.shape.rows * to.shape.cols * to.grid.element_bytes());
  std::vector<uint8_t> poison(data.size());
  const Surface before{Grid::Strided(to.grid.type(), Layout::kND, 0, to.shape.cols), to.shape,
                       data.data(), poison.data()};
  Copy(to, before);
  Values<T> sums = Decode<T>(before);
  Apply(Op::kAdd, from.grid.type(), sums, Decode<T>(from));
  Encode(sums, to);
}

// Where in its source an extract starts.
absl::StatusOr<Shape> Origin(CoreState& core, const Instruction& instruction) {
  if (instruction.op == Op::kMove) return Shape{0, 0};
  const int64_t row = core.Evaluate(std::get<Expr>(instruction.operands[2]));
  const int64_t col = core.Evaluate(std::get<Expr>(instruction.operands[3]));
  const Shape unit = core[instruction.tile(1)].unit();
  if (row < 0 || col < 0 || row > 0xffff || col > 0xffff || row % unit.rows || col % unit.cols) {
    return Fault("no fractal starts at [", row, ", ", col, "]");
  }
  return Shape{row, col};
}

}  // namespace

Grid AccumulatorGrid(Chip chip, Op reader, const LiveTile& tile) {
  const Tile& type = *tile.type;
  bool by_valid_rows = false;  // On the way to L1, whatever the tile's type says.
  if (reader == Op::kPush && chip == Chip::kA5) {
    by_valid_rows = !type.valid_rows.constant();
  } else if (reader == Op::kPush || reader == Op::kStore) {
    by_valid_rows = type.compact;
  }
  return tile.GridFor({by_valid_rows ? RoundUp(tile.valid.rows, 16) : type.rows, type.cols});
}

Shape CopiedShape(const CoreState& core, const Instruction& instruction) {
  const LiveTile& target = core[instruction.tile(0)];
  const LiveTile& source = core[instruction.tile(1)];
  if (source.type->space == Space::kAcc) {
    return instruction.op == Op::kMove ? Shape{target.type->rows, source.valid.cols} : target.valid;
  }
  return target.type->compact ? target.Padded(target.valid) : target.box();
}

absl::Status RunLoad(CoreState& core, const Instruction& instruction) {
  const LiveTile& tile = core[instruction.tile(0)];
  const Tile& type = *tile.type;
  const auto& view = std::get<GlobalView>(instruction.operands[1]);
  TJ_RETURN_IF_ERROR(CheckTransfer(core.chip(), Op::kLoad, {std::nullopt, view.layout}, view.type,
                                   EndOf(tile), type.type));
  // Each line is filled to the end of its last block, but no lines are added.
  const Grid grid = tile.grid();
  Shape padded = tile.Padded(tile.valid);
  (grid.lines_are_rows() ? padded.rows : padded.cols) = grid.Lines(tile.valid);
  TJ_ASSIGN_OR_RETURN(const Surface to, core.WritePadded(type.space, grid, tile.valid, padded));
  TJ_ASSIGN_OR_RETURN(const Surface from, core.TouchGlobal(view, tile.valid, /*writes=*/false));
  TJ_RETURN_IF_ERROR(CheckStride(core, tile, view));
  Copy(from, to);
  return absl::OkStatus();
}

absl::Status RunStore(CoreState& core, const Instruction& instruction) {
  const auto& view = std::get<GlobalView>(instruction.operands[0]);
  const bool adds = instruction.op == Op::kStoreAdd;
  const LiveTile& tile = core[instruction.tile(1)];
  const Tile& type = *tile.type;
  TJ_RETURN_IF_ERROR(CheckTransfer(core.chip(), adds ? Op::kStoreAdd : Op::kStore, EndOf(tile),
                                   type.type, {std::nullopt, view.layout}, view.type));
  const bool accumulator = type.space == Space::kAcc;
  const Grid grid = accumulator ? AccumulatorGrid(core.chip(), Op::kStore, tile) : tile.grid();
  TJ_ASSIGN_OR_RETURN(const Surface from, core.Read(type.space, grid, tile.valid));
  TJ_ASSIGN_OR_RETURN(const Surface to, core.TouchGlobal(view, tile.valid, /*writes=*/true));
  TJ_RETURN_IF_ERROR(CheckStride(core, tile, view));
  if (adds) {
    IsFloat(type.type) ? AddTo<float>(from, to) : AddTo<int64_t>(from, to);
  } else {
    Deliver(from, to);
  }
  if (const std::optional<Shape> at = FindPoison(from)) {
    return Fault("undefined bytes reach a result, first at [", at->rows, ", ", at->cols, "] of ",
                 type.name,
                 ": they were never written, or the vendor documents no result for them");
  }
  return absl::OkStatus();
}

absl::Status RunCopy(CoreState& core, const Instruction& instruction) {
  const LiveTile& target = core[instruction.tile(0)];
  const LiveTile& source = core[instruction.tile(1)];
  const Space from_space = source.type->space, to_space = target.type->space;
  TJ_RETURN_IF_ERROR(CheckTransfer(core.chip(), instruction.op, EndOf(source), source.type->type,
                                   EndOf(target), target.type->type));
  if (from_space == Space::kUb) return RunVector(core, instruction);
  TJ_ASSIGN_OR_RETURN(const Shape origin, Origin(core, instruction));

  Grid from_grid = source.grid(), to_grid = target.grid();
  const Shape shape = CopiedShape(core, instruction);
  if (from_space == Space::kAcc) {
    from_grid = AccumulatorGrid(core.chip(), instruction.op, source);
  } else if (target.type->compact) {
    to_grid = target.GridFor(shape);
  }
  TJ_ASSIGN_OR_RETURN(const Surface from,
                      core.Read(from_space, from_grid.From(origin.rows, origin.cols), shape));
  TJ_ASSIGN_OR_RETURN(const Surface to,
                      core.WritePadded(to_space, to_grid, shape, target.Padded(shape)));
  Deliver(from, to);
  return absl::OkStatus();
}

}  // namespace tilejit::ascend::sim
