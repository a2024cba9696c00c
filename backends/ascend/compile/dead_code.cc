#include "backends/ascend/compile/dead_code.h"

#include <utility>
#include <vector>

#include "backends/ascend/compile/walk.h"
#include "ir/support/overloaded.h"

namespace tilejit::ascend::compile {
namespace {

class Pruner {
 public:
  explicit Pruner(Body& body)
      : body_(body), tiles_(body.tiles.size()), variables_(body.variables.size()) {}

  void Run() {
    // Walking backwards finds all but what a loop hands to its next trip.
    do {
      Mark(body_.statements);
    } while (std::exchange(changed_, false));
    Sweep(body_.statements);
  }

 private:
  bool IsUsed(TileId id) const { return tiles_[static_cast<int>(id)]; }
  bool IsUsed(VariableId id) const { return variables_[static_cast<int>(id)]; }

  void Use(std::vector<bool>& used, int64_t index) {
    changed_ |= !used[index];
    used[index] = true;
  }

  void Use(const Expr& expr) {
    if (expr.kind == Expr::kVariable) Use(variables_, expr.value);
    for (const Expr& operand : expr.operands) Use(operand);
  }

  // Of a loop or a branch, `nested` tells what becomes of a block in it, and whether any is left.
  template <typename Nested>
  bool IsNeeded(Statement& statement, Nested nested) const {
    return Match(
        statement.what, [&](For& s) { return nested(s.body); },
        [&](If& s) {
          const bool otherwise = nested(s.otherwise);
          return nested(s.then) || otherwise;
        },
        [&](DeclareTile& s) { return IsUsed(s.tile); },
        [&](Instruction& s) {
          return Info(s.op).form == Form::kStore || Info(s.op).form == Form::kHandover ||
                 IsUsed(body_.OwnerOf(s.tile(0)));
        },
        [&](Write& s) {
          const auto* element = std::get_if<TileElement>(&s.place);
          return element == nullptr || IsUsed(body_.OwnerOf(element->tile));
        },
        [&](auto& s) {
          if constexpr (requires { s.variable; }) return IsUsed(s.variable);
          return true;
        });
  }

  bool Mark(Block& block) {
    bool any = false;
    for (auto statement = block.rbegin(); statement != block.rend(); ++statement) {
      if (!IsNeeded(*statement, [&](Block& nested) { return Mark(nested); })) continue;
      any = true;
      ForEachExpr(body_, *statement, [&](const Expr& expr) { Use(expr); });
      ForEachTile(*statement, [&](TileId id, bool) {
        Use(tiles_, static_cast<int>(id));
        Use(tiles_, static_cast<int>(body_.OwnerOf(id)));
      });
    }
    return any;
  }

  bool Sweep(Block& block) {
    for (Statement& statement : std::exchange(block, {})) {
      if (IsNeeded(statement, [&](Block& nested) { return Sweep(nested); })) {
        block.push_back(std::move(statement));
      }
    }
    return !block.empty();
  }

  Body& body_;
  std::vector<bool> tiles_;
  std::vector<bool> variables_;
  bool changed_ = false;
};

}  // namespace

void EliminateDeadCode(Body& body) { Pruner(body).Run(); }

}  // namespace tilejit::ascend::compile
