#include <algorithm>

#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/costs.h"
#include "backends/ascend/sim/units.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {
namespace {

int64_t BytesOf(Type type, Shape shape) { return shape.rows * shape.cols * ByteSize(type); }

// Each line moves as whole blocks.
absl::Status ChargeTransfer(CoreState& core, Route route, const GlobalView& view, Shape shape,
                            Op op) {
  TJ_ASSIGN_OR_RETURN(const Surface place, core.LocateGlobal(view, shape));
  const Grid& grid = place.grid;
  const int64_t offset = grid.Address(0, 0);
  Traffic traffic{place.data,
                  offset,
                  grid.Address(1, 0) - offset,
                  grid.Lines(shape),
                  grid.Length(shape) * grid.element_bytes(),
                  Info(op).form == Form::kStore,
                  op == Op::kStoreAdd};
  if (view.is_fractal()) {
    traffic.stride = grid.Address(0, grid.chunk()) - offset;
    traffic.lines = CeilDiv(grid.Length(shape), grid.chunk());
    traffic.length = grid.Lines(shape) * kBlockBytes;
  }
  const int64_t bytes = traffic.lines * RoundUp(traffic.length, kBlockBytes);
  core.timeline().Transfer(core.pipe(), core.line(), CopyCost(core.chip(), route, bytes), traffic);
  return absl::OkStatus();
}

// a2a3's slot is in global memory, where it is used too often to leave L2.
void ChargeHandover(CoreState& core, const Instruction& instruction) {
  const bool push = instruction.op == Op::kPush, direct = core.chip() == Chip::kA5;
  if (instruction.op == Op::kRelease || (direct && !push)) {
    return core.timeline().Run(core.pipe(), core.line(), {1});
  }
  const LiveTile& tile = core[instruction.tile(0)];
  const int64_t bytes = BytesOf(tile.type->type, tile.valid);
  if (direct) {
    return core.timeline().Run(core.pipe(), core.line(),
                               CopyCost(core.chip(), Route::kAccToCore, bytes));
  }
  const Cost cost = CopyCost(core.chip(), push ? Route::kAccToGlobal : Route::kGlobalToUb, bytes);
  core.timeline().Transfer(core.pipe(), core.line(), cost, {nullptr, 0, 0, 1, bytes, push});
}

Cost CostOfCopy(const CoreState& core, const Instruction& instruction) {
  const LiveTile& target = core[instruction.tile(0)];
  const Space to = target.type->space;
  const Route route = core[instruction.tile(1)].type->space == Space::kAcc ? Route::kAccToCore
                      : to == Space::kLeft                                 ? Route::kL1ToLeft
                      : to == Space::kRight                                ? Route::kL1ToRight
                                                                           : Route::kL1ToOther;
  return CopyCost(core.chip(), route, BytesOf(target.type->type, CopiedShape(core, instruction)));
}

Cost CostOfMatmul(const CoreState& core, const CubeOperands& matmul) {
  const LiveTile& left = core[matmul.left];
  return MatmulCost(core.chip(), 8 * ByteSize(left.type->type), left.valid.rows, left.valid.cols,
                    core[matmul.right].valid.cols);
}

Cost CostOfVector(const CoreState& core, const Instruction& instruction) {
  const Form form = Info(instruction.op).form;
  const Type type = DataType(core.body(), instruction);
  const Shape shape = DrivingShape(core, instruction);
  bool adjacent = form == Form::kElementwise || form == Form::kConvert || form == Form::kCopy;
  for (const Operand& operand : instruction.operands) {
    const TileId* id = std::get_if<TileId>(&operand);
    if (id == nullptr) continue;
    const Tile& tile = *core[*id].type;
    adjacent &= tile.cols * ValuesIn(tile.type) == shape.cols;
  }
  const int64_t row_bytes =
      shape.cols * std::max(ByteSize(type), ByteSize(core[instruction.tile(0)].type->type));
  return adjacent ? VectorCost(core.chip(), instruction.op, type, 1, shape.rows * row_bytes)
                  : VectorCost(core.chip(), instruction.op, type, shape.rows, row_bytes);
}

absl::Status AddStep(CoreState& core, const Instruction& instruction) {
  const Form form = Info(instruction.op).form;
  if (form == Form::kLoad || form == Form::kStore) {
    const bool stores = form == Form::kStore;
    const LiveTile& tile = core[instruction.tile(stores ? 1 : 0)];
    const bool ub = tile.type->space == Space::kUb;
    const Route route = stores ? (ub ? Route::kUbToGlobal : Route::kAccToGlobal)
                               : (ub ? Route::kGlobalToUb : Route::kGlobalToL1);
    const auto& view = std::get<GlobalView>(instruction.operands[stores ? 0 : 1]);
    return ChargeTransfer(core, route, view, tile.valid, instruction.op);
  }
  if (form == Form::kHandover) {
    ChargeHandover(core, instruction);
  } else if (form == Form::kMatmul) {
    core.timeline().Run(core.pipe(), core.line(), CostOfMatmul(core, CubeOperands(instruction)));
  } else if (form == Form::kCopy && core.pipe() != Pipe::kV) {
    core.timeline().Run(core.pipe(), core.line(), CostOfCopy(core, instruction));
  } else {
    core.timeline().Run(core.pipe(), core.line(), CostOfVector(core, instruction));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Charge(CoreState& core, const Instruction& instruction) {
  TJ_RETURN_IF_ERROR(AddStep(core, instruction));
  const absl::Span<const Role> roles = Info(instruction.op).roles;
  // The result comes first, and is written last.
  for (size_t i = roles.size(); i-- > 0;) {
    const TileId* id = std::get_if<TileId>(&instruction.operands[i]);
    if (id == nullptr) continue;
    core.timeline().Use(core.pipe(), *id, core[*id].address, roles[i] != Role::kSource);
  }
  return absl::OkStatus();
}

}  // namespace tilejit::ascend::sim
