#include <algorithm>
#include <set>
#include <utility>

#include "backends/ascend/check/scope.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/phases.h"
#include "ir/support/overloaded.h"

namespace tilejit::ascend::check {
namespace {

// The later rules compare each access with every other.
constexpr int kMaxStatements = 1 << 15;
// No core lives to make more: its watchdog allows 45 s.
constexpr int64_t kMaxTrips = int64_t{1} << 40;

void CollectAssigned(const Block& block, std::set<VariableId>& assigned) {
  for (const Statement& statement : block) {
    if (const auto* assign = std::get_if<Assign>(&statement.what)) {
      assigned.insert(assign->variable);
    } else if (const auto* loop = std::get_if<For>(&statement.what)) {
      CollectAssigned(loop->body, assigned);
    } else if (const auto* branch = std::get_if<If>(&statement.what)) {
      CollectAssigned(branch->then, assigned);
      CollectAssigned(branch->otherwise, assigned);
    }
  }
}

absl::string_view RemedyForType(Op op, Type type) {
  const bool divides = op == Op::kDiv || op == Op::kRowExpandDiv || op == Op::kColExpandDiv;
  return divides && !IsFloat(type)
             ? "an integer vector divide can hang the core, so expand it in software"
             : "convert the operands to one of those";
}

// Visits each statement once. What changes from trip to trip is unknown, so once is enough.
class Resolver {
 public:
  explicit Resolver(const Subject& subject)
      : subject_(subject),
        prover_(subject.prover),
        scope_(subject),
        phases_(PhasesOf(subject.kernel)) {}

  absl::Status ResolveBlock(const Block& block, std::vector<Step>& steps) {
    scope_.element_bounds().clear();
    ++nesting_;
    for (const Statement& statement : block) {
      Step& step = steps.emplace_back(Step{&statement});
      scope_.Require(++statements_ <= kMaxStatements, "the body has more than ", kMaxStatements,
                     " statements; unroll less, or split the kernel");
      ApplyRules(step);
      TJ_RETURN_IF_ERROR(subject_.At(statement, scope_.status()));
      if (const For* loop = step.As<For>()) TJ_RETURN_IF_ERROR(ResolveLoop(*loop, step));
      if (const If* branch = step.As<If>()) TJ_RETURN_IF_ERROR(ResolveBranch(*branch, step));
    }
    --nesting_;
    scope_.element_bounds().clear();
    return absl::OkStatus();
  }

 private:
  void ApplyRules(Step& step) {
    Match(
        step.statement->what, [&](const DeclareTile& s) { scope_.Declare(s.tile); },
        [&](const Let& s) { scope_[s.variable] = scope_.Evaluate(s.value); },
        [&](const Assign& s) { scope_[s.variable] = scope_.Evaluate(s.value); },
        [&](const For& s) { CheckBounds(s, step); },
        [&](const If& s) { step.values = {scope_.Evaluate(s.condition)}; },
        [&](const Read& s) { scope_[s.variable] = CheckPlace(s.place, /*writes=*/false, step); },
        [&](const Write& s) {
          scope_.Evaluate(s.value);
          CheckPlace(s.place, /*writes=*/true, step);
        },
        [](const Flush&) {}, [&](const SetFlag& s) { CheckFlag(s.flag); },
        [&](const WaitFlag& s) { CheckFlag(s.flag); }, [&](const Barrier& s) { CheckBarrier(s); },
        [&](const SyncAll&) { EndPhase(); }, [&](const Notify& s) { CheckNotify(scope_, s, step); },
        [&](const Await& s) { CheckAwait(scope_, s, step); },
        [&](const Instruction& s) { CheckInstruction(s, step); });
  }

  void EndPhase() {
    scope_.Require(subject_.kernel.cube && subject_.kernel.vector,
                   "a kind of core has no body, so the others would wait for ever; give it one");
    scope_.Require(nesting_ == 1, "a core that does not get here would hang the others; move it ",
                   "out of every loop and branch");
    phase_ += nesting_ == 1 ? 1 : 0;
  }

  void CheckBounds(const For& loop, Step& step) {
    step.values = {scope_.Evaluate(loop.begin), scope_.Evaluate(loop.end),
                   scope_.Evaluate(loop.step)};
    const Range stride = scope_.RangeOf(step.values[2]);
    scope_.Require(stride.lo >= 1, "the step may be ", ToString(stride),
                   ", so the loop may never end; take its maximum with 1");
    // An index that wrapped would stay below the end, and break every bound proved from it.
    const Wide reach = std::min(scope_.RangeOf(step.values[1]).hi - 1,
                                scope_.RangeOf(step.values[0]).hi + stride.hi * kMaxTrips);
    scope_.Require(reach + stride.hi <= Highest(Type::kI64),
                   "the index may overflow; clamp the end and the step with min");
  }

  void Forget(const std::set<VariableId>& variables) {
    for (VariableId variable : variables) scope_[variable] = prover_.Unknown({}, loop_depth_);
  }

  absl::Status ResolveLoop(const For& loop, Step& step) {
    const Value &begin = step.values[0], &end = step.values[1];
    step.may_skip = !scope_.AtMost(begin + 1, end);
    step.loop_depth = ++loop_depth_;
    std::set<VariableId> assigned;
    CollectAssigned(loop.body, assigned);
    Forget(assigned);
    const Value index = prover_.LoopIndex(begin, end, step.values[2], loop_depth_);
    scope_[loop.index] = index;
    const Facts outside = scope_.facts();
    scope_.facts().insert(scope_.facts().end(), {index - begin, end - index - 1, end - begin - 1});
    const auto outer = std::exchange(scope_.loop(), Scope::Loop{index, step.values[2]});
    TJ_RETURN_IF_ERROR(ResolveBlock(loop.body, step.body));
    scope_.loop() = outer;
    scope_.facts() = outside;
    --loop_depth_;
    Forget(assigned);
    return absl::OkStatus();
  }

  absl::Status ResolveBranch(const If& branch, Step& step) {
    std::set<VariableId> assigned;
    CollectAssigned(branch.then, assigned);
    CollectAssigned(branch.otherwise, assigned);
    std::map<VariableId, Value> before;
    for (VariableId variable : assigned) before[variable] = scope_[variable];
    const Facts outside = scope_.facts();
    for (bool taken : {true, false}) {
      for (const auto& [variable, value] : before) scope_[variable] = value;
      prover_.Assume(step.values[0], taken, scope_.facts());
      TJ_RETURN_IF_ERROR(taken ? ResolveBlock(branch.then, step.body)
                               : ResolveBlock(branch.otherwise, step.otherwise));
      scope_.facts() = outside;
    }
    Forget(assigned);
    return absl::OkStatus();
  }

  // Returns the value that a read of the place gives.
  Value CheckPlace(const Place& place, bool writes, Step& step) {
    const auto* view = std::get_if<GlobalView>(&place);
    const Type type = view ? view->type : scope_[std::get<TileElement>(place).tile]->type;
    scope_.Require(!IsFloat(type), "scalars are integers, not ", Name(type),
                   "; use an integer view of the same size");
    const Range range{Lowest(type), Highest(type)};
    if (view == nullptr) {
      CheckElement(std::get<TileElement>(place), writes, step);
      return prover_.Unknown(range, loop_depth_);
    }
    scope_.TouchGlobal(step, *view, writes);
    const Parameter& buffer = subject_.kernel.buffers[view->buffer];
    if (buffer.window ||
        (buffer.written && (phases_.size() == 1 || phases_[phase_].writes[view->buffer]))) {
      return prover_.Unknown(range, loop_depth_);
    }
    return prover_.Element({view->buffer, static_cast<int>(type), scope_.Evaluate(view->offset),
                            scope_.Evaluate(view->slice.value_or(0)), phase_},
                           range);
  }

  void CheckElement(const TileElement& element, bool writes, Step& step) {
    const PlacedTile& tile = scope_[element.tile];
    scope_.Require(tile->space == Space::kUb, "the scalar pipe cannot reach ", Name(tile->space),
                   "; go through global memory");
    const int size = ByteSize(tile->type);
    const Value address = tile.address + scope_.Evaluate(element.offset) * size;
    scope_.TouchBytes(step, tile, address, address + size, writes);
  }

  void CheckFlag(const Flag& flag) {
    scope_.Require(CanSignal(subject_.core, flag.from, flag.to), "a ", Name(subject_.core),
                   " core has no flag from ", Name(flag.from), " to ", Name(flag.to),
                   "; go by way of another pipe, or use a barrier");
    const int first = FirstFreeEvent(flag.from, flag.to);
    scope_.Require(flag.event >= first && flag.event < subject_.events, "these pipes have events ",
                   first, " to ", subject_.events - 1,
                   " free, and the vendor reserves the rest; use one of those");
  }

  void CheckBarrier(const Barrier& barrier) {
    if (!barrier.pipe) return;
    scope_.Require(
        HasPipe(subject_.core, *barrier.pipe) && !RunsInOrder(subject_.chip, *barrier.pipe), "a ",
        Name(subject_.core), " core of ", Name(subject_.chip), " takes no barrier on ",
        Name(*barrier.pipe), "; remove it");
  }

  void CheckInstruction(const Instruction& instruction, Step& step) {
    const Chip chip = subject_.chip;
    const Op op = instruction.op;
    const Type type = DataType(subject_.body, instruction);
    if (op != Op::kConvert && !Allows(chip, op, type)) {
      scope_.Require(false, Name(chip), " has no ", Info(op).name, " of ", Name(type),
                     " (it takes ", AllowedTypes(chip, op), "); ", RemedyForType(op, type));
    }
    step.pipe = PipeOf(chip, subject_.body, instruction);
    scope_.Require(HasPipe(subject_.core, step.pipe), "a ", Name(subject_.core),
                   " core has no pipe ", Name(step.pipe),
                   "; move the instruction to the other body");
    for (const Operand& operand : instruction.operands) {
      if (const auto* id = std::get_if<TileId>(&operand)) scope_.RequireValid(scope_[*id]);
    }
    if (!scope_.status().ok()) return;

    const Form form = Info(op).form;
    if (subject_.core == Core::kCube) step.facts = scope_.facts();
    if (form == Form::kMatmul) return CheckMatmul(scope_, instruction, step);
    if (form == Form::kHandover) return CheckHandover(scope_, instruction, step);
    if (form == Form::kLoad || form == Form::kStore || form == Form::kCopy) {
      return CheckTransfer(scope_, instruction, step);
    }
    CheckVector(scope_, instruction, step);
  }

  const Subject& subject_;
  Prover& prover_;
  Scope scope_;
  std::vector<Phase> phases_;
  int phase_ = 0;
  int nesting_ = 0;
  int loop_depth_ = 0;
  int statements_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<Step>> Resolve(const Subject& subject) {
  std::vector<Step> steps;
  TJ_RETURN_IF_ERROR(Resolver(subject).ResolveBlock(subject.body.statements, steps));
  return steps;
}

}  // namespace tilejit::ascend::check
