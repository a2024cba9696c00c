// Whether the two bodies of a kernel agree on its phases and hand-overs.

#include <algorithm>
#include <vector>

#include "backends/ascend/check/steps.h"
#include "backends/ascend/program/phases.h"
#include "ir/support/status.h"

namespace tilejit::ascend::check {
namespace {

// A body's hand-overs, and the loops and branches around them, in the order of the text.
struct Entry {
  enum Kind : uint8_t { kLoop, kBranch, kElse, kEnd, kTile, kPhase } kind;
  std::vector<Value> values;
  const Statement* statement;

  bool operator==(const Entry& other) const { return kind == other.kind && values == other.values; }
};

class Tracer {
 public:
  explicit Tracer(const Subject& subject)
      : subject_(subject),
        handover_(*subject.kernel.handover),
        phases_(PhasesOf(subject.kernel)),
        slot_in_ub_(subject.chip == Chip::kA5 && subject.core == Core::kVector),
        first_core_only_(slot_in_ub_ && handover_.split == Split::kNone),
        is_first_core_(
            subject.prover.Binary(Expr::kEqual, subject.prover.Leaf(Expr::kSubBlock, 0), 0, {})) {}

  absl::Status Trace(const std::vector<Step>& steps, bool on_first_core = false) {
    const Statement* outer_pop = pop_;
    for (const Step& step : steps) {
      if (step.As<For>() || step.As<If>()) {
        TJ_RETURN_IF_ERROR(TraceNested(step, on_first_core));
      } else {
        TJ_RETURN_IF_ERROR(subject_.At(*step.statement, Apply(step, on_first_core, outer_pop)));
      }
    }
    if (pop_ == outer_pop) return absl::OkStatus();
    return subject_.At(*pop_, Refused("the cube would wait for the slot for ever; release it later "
                                      "in the same block"));
  }

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  absl::Status TraceNested(const Step& step, bool on_first_core) {
    if (first_core_only_ && step.As<If>() && step.values[0] == is_first_core_) {
      TJ_RETURN_IF_ERROR(Trace(step.body, /*on_first_core=*/true));
      return Trace(step.otherwise);
    }
    if (step.As<If>() && step.values[0].terms.empty()) {
      return Trace(step.values[0].constant != 0 ? step.body : step.otherwise, on_first_core);
    }
    const size_t before = entries_.size();
    entries_.push_back(
        {step.As<For>() ? Entry::kLoop : Entry::kBranch, step.values, step.statement});
    TJ_RETURN_IF_ERROR(Trace(step.body, on_first_core));
    entries_.push_back({Entry::kElse, {}, step.statement});
    TJ_RETURN_IF_ERROR(Trace(step.otherwise, on_first_core));
    entries_.push_back({Entry::kEnd, {}, step.statement});
    if (entries_.size() == before + 3) entries_.resize(before);  // It holds no hand-over.
    return absl::OkStatus();
  }

  absl::Status Apply(const Step& step, bool on_first_core, const Statement* outer_pop) {
    if (step.As<SyncAll>()) {
      ++phase_;
      entries_.push_back({Entry::kPhase, {}, step.statement});
      if (pop_ != nullptr) return StillHeld();
    }
    const auto* instruction = step.As<Instruction>();
    if (instruction == nullptr || Info(instruction->op).form != Form::kHandover) {
      return CheckKeepsOffSlot(step);
    }
    if (instruction->op == Op::kRelease) {
      if (pop_ == outer_pop) return Refused("this block has popped nothing; release where you pop");
      pop_ = nullptr;
      return absl::OkStatus();
    }
    if (instruction->op == Op::kPop) {
      if (pop_ != nullptr) return StillHeld();
      if (first_core_only_ && !on_first_core) {
        return Refused("a5 hands a whole tile to one vector core; pop under `if subblock == 0`");
      }
      pop_ = step.statement;
    }
    entries_.push_back({Entry::kTile, WholeShape(*instruction, step), step.statement});
    return absl::OkStatus();
  }

  absl::Status StillHeld() const {
    return Refused("line ", pop_->line, " still holds the slot; release it first");
  }

  // The type, the box and the valid shape of the tile before it was split.
  std::vector<Value> WholeShape(const Instruction& instruction, const Step& step) const {
    const Tile& tile = subject_.body[instruction.tile(0)];
    const bool part = instruction.op == Op::kPop;
    const int64_t rows = part && handover_.split == Split::kRows ? 2 : 1;
    const int64_t cols = part && handover_.split == Split::kCols ? 2 : 1;
    return {static_cast<int>(tile.type), tile.rows * rows, tile.cols * cols, step.values[0] * rows,
            step.values[1] * cols};
  }

  absl::Status CheckKeepsOffSlot(const Step& step) const {
    const auto in_slot = [&](const Access& access) {
      return access.begin < handover_.address + handover_.slots * handover_.slot_bytes &&
             handover_.address < access.end;
    };
    if (!slot_in_ub_ || !phases_[phase_].hands_over) return absl::OkStatus();
    for (const Access& access : step.accesses) {
      if (!in_slot(access)) continue;
      if (pop_ == nullptr) {
        return Refused("the cube may be writing these bytes of the slot; use them only between ",
                       "pop and release");
      }
      if (handover_.slots > 1 && access.tile != std::get<Instruction>(pop_->what).tile(0)) {
        return Refused("only the popped tile follows the ring, and the cube may be writing the ",
                       "other slots; copy that tile, and use the copy");
      }
    }
    return absl::OkStatus();
  }

  const Subject& subject_;
  const Handover& handover_;
  std::vector<Phase> phases_;
  int phase_ = 0;
  bool slot_in_ub_;
  bool first_core_only_;
  Value is_first_core_;
  const Statement* pop_ = nullptr;  // The pop whose slot has not been released.
  std::vector<Entry> entries_;
};

}  // namespace

absl::Status CheckPhases(const Subject& cube, const Subject& vector) {
  const auto ends = [](const Subject& subject) {
    std::vector<const Statement*> found;
    for (const Statement& statement : subject.body.statements) {
      if (std::holds_alternative<SyncAll>(statement.what)) found.push_back(&statement);
    }
    return found;
  };
  const std::vector<const Statement*> a = ends(cube), b = ends(vector);
  if (a.size() == b.size()) return absl::OkStatus();
  const absl::Status refusal =
      Refused("the other body has fewer of these, so this core would hang; give both as many");
  return a.size() > b.size() ? cube.At(*a.back(), refusal) : vector.At(*b.back(), refusal);
}

absl::Status CheckHandovers(const Subject& cube, const std::vector<Step>& pushes,
                            const Subject& vector, const std::vector<Step>& pops) {
  Tracer sender(cube), receiver(vector);
  TJ_RETURN_IF_ERROR(sender.Trace(pushes));
  TJ_RETURN_IF_ERROR(receiver.Trace(pops));
  const auto [push, pop] = std::ranges::mismatch(sender.entries(), receiver.entries());
  const bool pushes_left = push != sender.entries().end(),
             pops_left = pop != receiver.entries().end();
  if (!pushes_left && !pops_left) return absl::OkStatus();
  if (pushes_left && pops_left && push->kind == Entry::kTile && pop->kind == Entry::kTile) {
    return vector.At(*pop->statement,
                     Refused("this is not the tile that line ", push->statement->line,
                             " pushes; give it that type, box and valid shape, halved if split"));
  }
  const absl::Status refusal = Refused(
      "pushes and pops may differ in number from here on, and a core would hang; put both "
      "under the same loops and conditions");
  return pops_left ? vector.At(*pop->statement, refusal) : cube.At(*push->statement, refusal);
}

}  // namespace tilejit::ascend::check
