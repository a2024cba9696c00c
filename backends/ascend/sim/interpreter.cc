#include "backends/ascend/sim/interpreter.h"

#include <algorithm>

#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/text.h"
#include "backends/ascend/sim/units.h"
#include "ir/support/overloaded.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {
namespace {

// Past any buffer, and small enough that sizes cannot overflow.
constexpr int64_t kMaxValidExtent = int64_t{1} << 20;

absl::Status TimeOut() { return Fault("hang: the core has run past its time limit"); }

}  // namespace

std::string CoreName(const Kernel& kernel, const CoreId& id) {
  const bool paired = id.kind == Core::kVector && kernel.cube;
  return absl::StrCat(Name(id.kind), " core ", id.block,
                      paired ? absl::StrCat(".", id.sub_block) : "");
}

Interpreter::Interpreter(CoreState& core, Channel* channel, const SimOptions& options, Link* link)
    : core_(core),
      channel_(channel),
      link_(link),
      statements_left_(options.max_statements),
      max_cycles_(options.max_cycles),
      steering_(options.steering),
      feed_(options.feed),
      frames_{{&core.body().statements}} {
  if (channel != nullptr) phases_ = PhasesOf(core.kernel());
  BeginPhase();
}

void Interpreter::BeginPhase() {
  if (phases_.empty()) return;
  phases_.front().hands_over ? channel_->Lend(core_) : core_.LendToCube(0, 0);
  phases_.erase(phases_.begin());
}

absl::Status Interpreter::EndPhase() {
  if (!core_.kernel().cube || !core_.kernel().vector) {
    return Fault("deadlock: one kind of core has no body, and will not come");
  }
  ended_phase_ = true;
  TJ_RETURN_IF_ERROR(core_.global().CheckCacheIsClean());
  return core_.pipes().RunBarrier(std::nullopt, current_->line);
}

void Interpreter::NextPhase() {
  ended_phase_ = false;
  core_.global().BeginPhase();
  BeginPhase();
}

absl::Status Interpreter::Locate(const absl::Status& fault) const {
  const std::string place =
      current_ == nullptr
          ? "at its end"
          : absl::StrCat("line ", current_->line, " (",
                         PrintStatement(core_.kernel(), core_.body(), *current_), ")");
  return Prefixed(fault, CoreName(core_.kernel(), core_.id()), ", ", place, ": ");
}

absl::StatusOr<bool> Interpreter::Advance() {
  bool moved = false;
  for (; !finished(); moved = true) {
    if (ended_phase_) return moved;
    if (--statements_left_ < 0) return Locate(TimeOut());
    Frame& frame = frames_.back();
    if (frame.next == frame.block->size()) {
      if (const absl::Status status = LeaveBlock(); !status.ok()) return Locate(status);
      continue;
    }
    current_ = &(*frame.block)[frame.next];
    if (MustWait(*current_)) return moved;
    ++frame.next;
    core_.timeline().Tick(1);
    const absl::Status status = Execute(*current_);
    core_.timeline().Tick(core_.TakeDivides() * kScalarDivideCycles);
    if (!core_.scalar_status().ok()) return Locate(core_.scalar_status());
    if (!status.ok()) return Locate(status);
  }
  current_ = nullptr;
  core_.timeline().EndTicks();
  absl::Status status = core_.pipes().CheckNoFlagIsSet();
  status.Update(core_.global().CheckCacheIsClean());
  if (!status.ok()) return Locate(status);
  return moved;
}

bool Interpreter::MustWait(const Statement& statement) const {
  if (link_ != nullptr && ReachesWindows(statement)) return link_->Holds(statement);
  const auto* instruction = std::get_if<Instruction>(&statement.what);
  return channel_ != nullptr && instruction != nullptr &&
         channel_->Blocks(instruction->op, core_.id());
}

absl::Status Interpreter::LeaveBlock() {
  Frame& frame = frames_.back();
  if (frame.loop != nullptr) {
    int64_t& index = core_[frame.loop->index];
    if (__builtin_add_overflow(index, frame.step, &index)) {
      return Fault("hang: ", core_.body()[frame.loop->index].name, " overflows before its end");
    }
    if (core_.timeline().LeastCycles() > max_cycles_) return TimeOut();
    frame.next = 0;
    if (index < frame.end) return absl::OkStatus();
  }
  frames_.pop_back();
  if (const Block* more = feed_ && finished() ? feed_(core_) : nullptr) frames_.push_back({more});
  return absl::OkStatus();
}

absl::Status Interpreter::EnterLoop(const For& loop) {
  const Frame frame{&loop.body, 0, &loop, core_.Evaluate(loop.end), core_.Evaluate(loop.step)};
  if ((core_[loop.index] = core_.Evaluate(loop.begin)) >= frame.end) return absl::OkStatus();
  if (frame.step < 1) return Fault("hang: the loop's step is ", frame.step);
  frames_.push_back(frame);
  return absl::OkStatus();
}

absl::Status Interpreter::Execute(const Statement& statement) {
  const auto assign = [&](VariableId variable, const Expr& value) {
    core_[variable] = core_.Evaluate(value);
    return absl::OkStatus();
  };
  return Match(
      statement.what, [&](const DeclareTile& s) { return core_.Declare(s.tile); },
      [&](const Let& s) { return assign(s.variable, s.value); },
      [&](const Assign& s) { return assign(s.variable, s.value); },
      [&](const For& s) { return EnterLoop(s); },
      [&](const If& s) {
        frames_.push_back({core_.Evaluate(s.condition) != 0 ? &s.then : &s.otherwise});
        return absl::OkStatus();
      },
      [&](const Read& s) { return ReadScalar(s); }, [&](const Write& s) { return WriteScalar(s); },
      [&](const Flush&) { return FlushCache(); },
      [&](const SetFlag& s) { return core_.pipes().Set(s.flag, statement.line); },
      [&](const WaitFlag& s) { return core_.pipes().Wait(s.flag, statement.line); },
      [&](const Barrier& s) { return core_.pipes().RunBarrier(s.pipe, statement.line); },
      [&](const SyncAll&) { return EndPhase(); },
      [&](const Notify&) { return RunSignal(statement); },
      [&](const Await&) { return RunSignal(statement); },
      [&](const Instruction& s) {
        TJ_RETURN_IF_ERROR(RunInstruction(s));
        return link_ != nullptr ? link_->Transferred(s) : absl::OkStatus();
      });
}

absl::Status Interpreter::FlushCache() {
  core_.global().FlushCache();
  scalar_lines_.clear();
  const bool dirty = std::exchange(has_dirty_lines_, false);
  core_.timeline().Run(Pipe::kS, current_->line, {dirty ? kDirtyFlushCycles : kCleanFlushCycles});
  return absl::OkStatus();
}

absl::Status Interpreter::RunSignal(const Statement& statement) {
  if (link_ == nullptr) return Fault("the device is alone, so no signal can come or go");
  core_.Begin(Pipe::kS, statement.line);
  if (const auto* notify = std::get_if<Notify>(&statement.what)) return link_->Run(*notify);
  return link_->Run(std::get<Await>(statement.what));
}

absl::Status Interpreter::CheckExists(const Instruction& instruction) const {
  const Op op = instruction.op;
  const Type type = DataType(core_.body(), instruction);
  // These two are off the allow-list, but run: see the vector unit.
  const bool runs = op == Op::kConvert || (op == Op::kRowSum && type == Type::kI16);
  if (runs || Allows(core_.chip(), op, type)) return absl::OkStatus();
  const bool divides = op == Op::kDiv || op == Op::kRowExpandDiv || op == Op::kColExpandDiv;
  if (divides && !IsFloat(type) && core_.chip() == Chip::kA5) {
    return Fault("hang: a vector divide of ", Name(type), " never ends");
  }
  return Fault(Name(core_.chip()), " has no ", Info(op).name, " of ", Name(type));
}

absl::Status Interpreter::RunInstruction(const Instruction& instruction) {
  TJ_RETURN_IF_ERROR(CheckExists(instruction));
  for (const Operand& operand : instruction.operands) {
    const TileId* id = std::get_if<TileId>(&operand);
    if (id == nullptr) continue;
    const auto [rows, cols] = core_[*id].valid;
    if (std::min(rows, cols) < 1 || std::max(rows, cols) > kMaxValidExtent) {
      return Fault("hang: the valid shape of ", core_.body()[*id].name, " is ", rows, " x ", cols);
    }
  }
  const Pipe pipe = PipeOf(core_.chip(), core_.body(), instruction);
  if (!HasPipe(core_.id().kind, pipe)) return Fault("this core has no pipe ", Name(pipe));
  core_.Begin(pipe, current_->line);
  if (Info(instruction.op).form == Form::kHandover) {
    return channel_->Run(core_, instruction, Computes());
  }
  if (Computes()) TJ_RETURN_IF_ERROR(Compute(instruction));
  core_.TakeDivides();  // The time must not depend on whether values are computed.
  return Charge(core_, instruction);
}

absl::Status Interpreter::Compute(const Instruction& instruction) {
  const Form form = Info(instruction.op).form;
  if (form == Form::kLoad) return RunLoad(core_, instruction);
  if (form == Form::kStore) return RunStore(core_, instruction);
  if (form == Form::kCopy) return RunCopy(core_, instruction);
  if (form == Form::kMatmul) return RunMatmul(core_, instruction);
  return RunVector(core_, instruction);
}

absl::StatusOr<Surface> Interpreter::TouchPlace(const Place& place, bool writes) {
  core_.Begin(Pipe::kS, current_->line);
  if (const auto* view = std::get_if<GlobalView>(&place)) {
    if (IsFloat(view->type)) return Fault("scalars are integers");
    return core_.TouchGlobal(*view, {1, 1}, writes);
  }
  const auto& element = std::get<TileElement>(place);
  const LiveTile& tile = core_[element.tile];
  const Type type = tile.type->type;
  if (IsFloat(type) || tile.type->space != Space::kUb) return Fault("scalars are integers in ub");
  const int64_t offset = core_.Evaluate(element.offset);
  if (offset < -kMaxSymbol || offset > kMaxSymbol) return Fault("out of bounds: element ", offset);
  const Grid grid = Grid::Strided(type, Layout::kND, tile.address + offset * ByteSize(type), 0);
  return writes ? core_.Write(Space::kUb, grid, {1, 1}) : core_.Read(Space::kUb, grid, {1, 1});
}

absl::Status Interpreter::ChargeScalar(const Place& place, const Expr* written) {
  core_.TakeDivides();  // Each counts once, here, whether or not the access was made.
  if (written != nullptr) core_.Evaluate(*written);
  const auto* view = std::get_if<GlobalView>(&place);
  if (view == nullptr) return absl::OkStatus();
  has_dirty_lines_ |= written != nullptr;
  TJ_ASSIGN_OR_RETURN(const Surface element, core_.LocateGlobal(*view, {1, 1}));
  if (scalar_lines_.emplace(element.data, element.grid.Address(0, 0) / kCacheLineBytes).second) {
    core_.timeline().Run(Pipe::kS, current_->line, {kGlobalLatency});
  }
  return absl::OkStatus();
}

absl::Status Interpreter::ReadScalar(const Read& read) {
  TJ_ASSIGN_OR_RETURN(const Surface source, TouchPlace(read.place, /*writes=*/false));
  Cell cell(source.grid.type());
  Copy(source, cell.surface());
  const Values<int64_t> value = Decode<int64_t>(cell.surface());
  if (value.poison[0]) return Fault("undefined bytes reach a scalar");
  core_[read.variable] = value.numbers[0];
  core_.timeline().Tick(kScalarReadCycles);
  return ChargeScalar(read.place);
}

absl::Status Interpreter::WriteScalar(const Write& write) {
  if (!Computes()) return ChargeScalar(write.place, &write.value);
  Values<int64_t> value(1);
  value.numbers[0] = core_.Evaluate(write.value);
  TJ_ASSIGN_OR_RETURN(const Surface target, TouchPlace(write.place, /*writes=*/true));
  Encode(value, target);
  return ChargeScalar(write.place, &write.value);
}

}  // namespace tilejit::ascend::sim
