#include "ir/tile/structure.h"

#include "absl/strings/str_cat.h"

#include "ir/support/overloaded.h"
#include "ir/tile/syntax.h"

namespace tilejit::ir::tile {
namespace {

class StructureChecker {
 public:
  StructureChecker(const Module& module, const Kernel& kernel)
      : module_(module), kernel_(kernel), states_(kernel) {}

  std::optional<Violation> Run() {
    for (const GridAxis& axis : kernel_.grid) {
      Require(axis.step >= 1 && axis.groups >= 0, "a grid's step must be at least 1");
      Require(axis.least_step == 0 ||
                  (axis.least_step > 0 && axis.least_step < axis.step && axis.groups == 0),
              "a grid's least step must be below its step, on an axis with no groups");
    }
    Visit(kernel_.body);
    return violation_;
  }

  // What syntax.h asks of an Io.
  void Token(absl::string_view) {}
  void Scalar(ScalarOp) {}
  void Type(DType) {}
  void Entry(int32_t) {}
  void Define(Value value) { Enter(value, false); }
  void DefineTile(Value value) {
    if (!Enter(value, true)) return;
    Use(kernel_.type(value).valid_rows);
    Use(kernel_.type(value).valid_cols);
  }
  void Use(Index index) {
    if (index.value()) Read(*index.value(), false);
  }
  void UseTile(Value value) { Read(value, true); }
  void Buffer(int index) { Require(Within(index, kernel_.buffers), "there is no such buffer"); }
  void Symbol(int index) { Require(Within(index, module_.symbols), "there is no such symbol"); }
  void Axis(int axis) { Require(Within(axis, kernel_.grid), "the grid has no such axis"); }
  void Literal(const std::variant<Index, float>& value) {
    if (const auto* index = std::get_if<Index>(&value)) Use(*index);
  }
  void Optional(absl::string_view, const auto& item, auto each) {
    if (item) each(*item);
  }
  void List(const auto& items, auto each) {
    for (const auto& item : items) each(item);
  }

 private:
  struct State {
    enum Phase : uint8_t { kUndefined, kLive, kOutOfScope, kReplaced } phase = kUndefined;
    int loop_depth = 0;
    std::optional<Value> same_bytes_as;  // The tile that this one is a narrowed view of.
  };

  static bool Within(int index, const auto& items) {
    return index >= 0 && index < std::ssize(items);
  }

  bool Require(bool holds, absl::string_view message) {
    if (!holds && !violation_) violation_ = {current_, std::string(message)};
    return holds;
  }

  bool Exists(Value value) {
    return Require(Within(static_cast<int>(value), kernel_.values), "there is no such value");
  }

  bool Is(Value value, bool tile) {
    return Exists(value) &&
           Require(kernel_.IsTile(value) == tile, tile ? "an index stands where a tile belongs"
                                                       : "a tile stands where an index belongs");
  }

  bool Enter(Value value, bool tile) {
    if (!Is(value, tile)) return false;
    Require(states_[value].phase == State::kUndefined, "a value is defined twice");
    states_[value] = {State::kLive, loop_depth_};
    scope_.push_back(value);
    return true;
  }

  State& Owner(Value value) { return states_[states_[value].same_bytes_as.value_or(value)]; }

  void Read(Value value, bool tile) {
    if (!Is(value, tile)) return;
    Require(Owner(value).phase != State::kReplaced,
            "this accumulator was replaced by a matmul or a loop; use that one's result");
    Require(states_[value].phase == State::kLive,
            "a value is used outside the loop or branch that defines it; carry it out, or, if it "
            "is an extent, compute it before the loop");
  }

  // The accumulator's bytes are about to be overwritten.
  void Replace(Value value) {
    if (violation_ || !kernel_.IsTile(value) || kernel_.type(value).space != Space::kAcc) return;
    Require(Owner(value).loop_depth == loop_depth_,
            "each trip would overwrite an accumulator made before the loop; carry it through");
    Owner(value).phase = State::kReplaced;
  }

  void Leave(size_t scope_size) {
    for (; scope_.size() > scope_size; scope_.pop_back()) {
      states_[scope_.back()].phase = State::kOutOfScope;
    }
  }

  void VisitLoop(const Op& op, const op::For& loop) {
    Require(loop.step >= 1, "a loop's step must be at least 1");
    Use(loop.begin);
    Use(loop.end);
    const auto is_tile = [&](const op::Carry& carry) {
      return Exists(carry.init) && kernel_.IsTile(carry.init);
    };
    for (const op::Carry& carry : loop.carries) {
      Read(carry.init, is_tile(carry));
      Replace(carry.init);
    }
    const size_t outer = scope_.size();
    ++loop_depth_;
    Define(loop.start);
    Define(loop.size);
    for (const op::Carry& carry : loop.carries) Enter(carry.inside, is_tile(carry));
    for (const Op& inner : loop.body) Visit(inner);
    current_ = &op;
    for (const op::Carry& carry : loop.carries) {
      Read(carry.next, is_tile(carry));
      Replace(carry.next);
    }
    --loop_depth_;
    Leave(outer);
    for (const op::Carry& carry : loop.carries) Enter(carry.result, is_tile(carry));
  }

  void Visit(const Op& op) {
    if (violation_) return;
    current_ = &op;
    Match(
        op.kind, [&](const op::For& loop) { VisitLoop(op, loop); },
        [&](const op::If& branch) {
          Use(branch.condition);
          Visit(branch.body);
        },
        [&](const auto& plain) {
          Syntax(*this, plain);
          if constexpr (requires { plain.operands; }) {
            Require(
                std::ssize(plain.operands) == Info(plain.op).arity,
                absl::StrCat(Info(plain.op).name, " takes ", Info(plain.op).arity, " operands"));
          }
        });
    if (const auto* mma = op.As<op::Mma>()) Replace(mma->acc);
    if (const auto* narrow = op.As<op::Narrow>(); narrow && !violation_) {
      states_[narrow->result].same_bytes_as =
          states_[narrow->tile].same_bytes_as.value_or(narrow->tile);
    }
  }

  void Visit(const Region& region) {
    const size_t outer = scope_.size();
    for (const Op& op : region) Visit(op);
    Leave(outer);
  }

  const Module& module_;
  const Kernel& kernel_;
  ValueMap<State> states_;
  std::vector<Value> scope_;
  int loop_depth_ = 0;
  const Op* current_ = nullptr;
  std::optional<Violation> violation_;
};

}  // namespace

std::optional<Violation> CheckStructure(const Module& module, const Kernel& kernel) {
  return StructureChecker(module, kernel).Run();
}

}  // namespace tilejit::ir::tile
