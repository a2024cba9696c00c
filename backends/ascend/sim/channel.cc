#include "backends/ascend/sim/channel.h"

#include <algorithm>
#include <utility>

#include "backends/ascend/sim/units.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {

absl::StatusOr<Surface> Channel::Slot::At(Type type, int64_t offset, int64_t row_stride,
                                          Shape extent) {
  const int64_t end = (offset + (extent.rows - 1) * row_stride + extent.cols) * ByteSize(type);
  if (end > data.size()) {
    return Fault("out of bounds: ", end, " bytes of a slot that has ", data.size());
  }
  return Surface{Grid::Strided(type, Layout::kND, offset * ByteSize(type), row_stride), extent,
                 data.data(), poison.data()};
}

int Channel::ports() const {
  return chip_ == Chip::kA5 && handover_.split == Split::kNone ? 1 : kVectorCoresPerCluster;
}

void Channel::Lend(CoreState& core, int first_slot) const {
  if (chip_ != Chip::kA5 || core.id().sub_block >= ports()) return;
  const auto address = [&](int slot) { return handover_.address + slot * handover_.slot_bytes; };
  if (first_slot == handover_.slots) return core.LendToCube(0, 0);
  core.LendToCube(address(first_slot), address(handover_.slots));
}

// a2a3's library hands slots back in batches: all of one or two, and half of more.
int64_t Channel::Due() const {
  const int slots = handover_.slots;
  const int batch = chip_ == Chip::kA5 ? 1 : slots <= 2 ? slots : slots / 2;
  return pushed_ < slots ? 0 : pushed_ / batch * batch + batch - slots;
}

bool Channel::Blocks(Op op, const CoreId& id) const {
  if (op == Op::kPop) return ports_[id.sub_block].full.empty() || ports_[id.sub_block].holds;
  return op == Op::kPush &&
         std::any_of(ports_.begin(), ports_.begin() + ports(),
                     [&](const Port& port) { return std::ssize(port.freed) < Due(); });
}

absl::Status Channel::Run(CoreState& core, const Instruction& instruction, bool computes) {
  if (instruction.op == Op::kPush) return RunPush(core, instruction, computes);
  Port& port = ports_[core.id().sub_block];
  if (instruction.op == Op::kPop) {
    core.timeline().Await(core.pipe(), core.line(), port.full.front().filled);
    if (computes) TJ_RETURN_IF_ERROR(Pop(core, core[instruction.tile(0)], port.full.front()));
    port.full.pop_front();
    port.holds = chip_ == Chip::kA5;
  } else {
    if (chip_ == Chip::kA2A3) return absl::OkStatus();  // Its pop has done it.
    if (!std::exchange(port.holds, false)) return Fault("nothing has been popped");
    if (computes) TJ_RETURN_IF_ERROR(Release(core));
  }
  TJ_RETURN_IF_ERROR(Charge(core, instruction));
  if (!port.holds) port.freed.push_back(core.timeline().Now(core.pipe()));
  return absl::OkStatus();
}

absl::Status Channel::RunPush(CoreState& core, const Instruction& instruction, bool computes) {
  const absl::Span<Port> used = absl::MakeSpan(ports_.data(), ports());
  for (Port& port : used) {
    if (Due() > 0) core.timeline().Await(core.pipe(), core.line(), port.freed[Due() - 1]);
    port.full.emplace_back();
  }
  ++pushed_;
  if (computes) TJ_RETURN_IF_ERROR(Push(core, core[instruction.tile(0)]));
  TJ_RETURN_IF_ERROR(Charge(core, instruction));
  for (Port& port : used) port.full.back().filled = core.timeline().Now(core.pipe());
  return absl::OkStatus();
}

// a2a3 stores the valid shape, packed, and each vector core finds its own part. a5 moves each core
// its half of the valid shape, into rows as long as that half of the box.
absl::Status Channel::Push(CoreState& core, const LiveTile& tile) {
  if (tile.type->space != Space::kAcc) return Fault("only an accumulator can be pushed");
  const bool direct = chip_ == Chip::kA5;
  const int64_t row_parts = direct && handover_.split == Split::kRows ? 2 : 1;
  const int64_t col_parts = direct && handover_.split == Split::kCols ? 2 : 1;
  if (tile.valid.rows % row_parts != 0 || (col_parts == 2 && tile.valid.cols % 32 != 0)) {
    return Fault("the chip cannot split ", tile.valid.rows, " x ", tile.valid.cols, " elements");
  }
  const Grid grid = AccumulatorGrid(chip_, Op::kPush, tile);
  TJ_ASSIGN_OR_RETURN(Surface part, core.Read(Space::kAcc, grid, tile.valid));
  part.shape = {tile.valid.rows / row_parts, tile.valid.cols / col_parts};
  for (int i = 0; i < ports(); ++i) {
    Slot& slot = ports_[i].full.back();
    slot.shape = part.shape;
    slot.stride = direct ? tile.type->cols / col_parts : tile.valid.cols;
    slot.data = slot.poison = std::vector<uint8_t>(handover_.slot_bytes, 0xff);
    TJ_ASSIGN_OR_RETURN(const Surface to, slot.At(grid.type(), 0, slot.stride, slot.shape));
    part.grid = grid.From(i % row_parts * part.shape.rows, i % col_parts * part.shape.cols);
    Copy(part, to);
  }
  return absl::OkStatus();
}

absl::Status Channel::Pop(CoreState& core, const LiveTile& tile, Slot& slot) const {
  if (tile.type->space != Space::kUb || tile.type->layout != Layout::kND) {
    return Fault("a pop gives a row-major tile in ub");
  }
  const int sub_block = core.id().sub_block;
  const Type type = tile.type->type;
  if (tile.address != handover_.address) return Fault("a pop moves its tile to the slot's address");
  if (chip_ == Chip::kA5) {
    // The bytes are in place already. Here they arrive as the wait on pipe V ends, and the first
    // slot stands for the one that has its turn.
    Lend(core, 1);
    TJ_ASSIGN_OR_RETURN(const Surface from, slot.At(type, 0, slot.stride, slot.shape));
    const Grid grid = Grid::Strided(type, Layout::kND, handover_.address, slot.stride);
    TJ_ASSIGN_OR_RETURN(const Surface to, core.Write(Space::kUb, grid, slot.shape));
    Copy(from, to);
    return absl::OkStatus();
  }
  const auto [rows, cols] = tile.valid;
  const int64_t offset = handover_.split == Split::kRows   ? rows * cols
                         : handover_.split == Split::kCols ? cols
                                                           : 0;
  const int64_t stride = handover_.split == Split::kCols ? 2 * cols : cols;
  TJ_ASSIGN_OR_RETURN(const Surface from, slot.At(type, sub_block * offset, stride, tile.valid));
  TJ_ASSIGN_OR_RETURN(const Surface to, core.WritePadded(Space::kUb, tile.grid(), tile.valid,
                                                         tile.Padded(tile.valid)));
  Copy(from, to);
  return absl::OkStatus();
}

absl::Status Channel::Release(CoreState& core) const {
  // From here on the cube may write, so every use of the slot must be over.
  const Grid bytes = Grid::Strided(Type::kU8, Layout::kND, handover_.address, 0);
  TJ_ASSIGN_OR_RETURN(const Surface slot, core.Write(Space::kUb, bytes, {1, handover_.slot_bytes}));
  Poison(slot);
  Lend(core);
  return absl::OkStatus();
}

absl::Status Channel::CheckIsEmpty() const {
  const auto is_empty = [](const Port& port) { return port.full.empty() && !port.holds; };
  if (std::ranges::all_of(ports_, is_empty)) return absl::OkStatus();
  return Fault("deadlock: the cube waits for its last tile to be popped and released");
}

}  // namespace tilejit::ascend::sim
