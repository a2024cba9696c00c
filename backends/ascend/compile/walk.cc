#include "backends/ascend/compile/walk.h"

#include "ir/support/overloaded.h"

namespace tilejit::ascend::compile {
namespace {

// The place of a scalar access, if it is of this kind.
template <typename Kind>
const Kind* PlaceAs(const Statement& statement) {
  if (const auto* read = std::get_if<Read>(&statement.what)) return std::get_if<Kind>(&read->place);
  const auto* write = std::get_if<Write>(&statement.what);
  return write ? std::get_if<Kind>(&write->place) : nullptr;
}

template <typename Kind, typename Visit>
void ForEachOperand(const Statement& statement, Visit visit) {
  const auto* instruction = std::get_if<Instruction>(&statement.what);
  for (size_t i = 0; instruction && i < instruction->operands.size(); ++i) {
    if (const auto* operand = std::get_if<Kind>(&instruction->operands[i])) {
      visit(*operand, Info(instruction->op).roles[i]);
    }
  }
}

}  // namespace

void ForEachStatement(absl::Span<const Statement> block,
                      absl::FunctionRef<void(const Statement&)> visit) {
  for (const Statement& statement : block) {
    visit(statement);
    if (const auto* loop = std::get_if<For>(&statement.what)) {
      ForEachStatement(loop->body, visit);
    } else if (const auto* branch = std::get_if<If>(&statement.what)) {
      ForEachStatement(branch->then, visit);
      ForEachStatement(branch->otherwise, visit);
    }
  }
}

int CountNested(const Statement& statement) {
  int count = 0;
  const auto add = [&](const Block& block) {
    ForEachStatement(block, [&](const Statement&) { ++count; });
  };
  if (const auto* loop = std::get_if<For>(&statement.what)) add(loop->body);
  if (const auto* branch = std::get_if<If>(&statement.what)) {
    add(branch->then);
    add(branch->otherwise);
  }
  return count;
}

Pipe PipeOf(Chip chip, const Body& body, const Statement& statement) {
  const auto* instruction = std::get_if<Instruction>(&statement.what);
  return instruction ? ascend::PipeOf(chip, body, *instruction) : Pipe::kS;
}

void ForEachTile(const Statement& statement, absl::FunctionRef<void(TileId, bool)> visit) {
  ForEachOperand<TileId>(statement,
                         [&](TileId id, Role role) { visit(id, role != Role::kSource); });
  if (const auto* element = PlaceAs<TileElement>(statement)) {
    visit(element->tile, std::holds_alternative<Write>(statement.what));
  }
}

void ForEachGlobal(const Statement& statement, absl::FunctionRef<void(const GlobalView&)> visit) {
  ForEachOperand<GlobalView>(statement, [&](const GlobalView& view, Role) { visit(view); });
  if (const auto* view = PlaceAs<GlobalView>(statement)) visit(*view);
}

void ForEachExpr(const Body& body, const Statement& statement,
                 absl::FunctionRef<void(const Expr&)> visit) {
  const auto all = [&](const auto&... exprs) { (visit(exprs), ...); };
  ForEachOperand<Expr>(statement, [&](const Expr& expr, Role) { visit(expr); });
  ForEachGlobal(statement, [&](const GlobalView& view) {
    all(view.slice.value_or(0), view.offset, view.stride);
  });
  if (const auto* element = PlaceAs<TileElement>(statement)) visit(element->offset);
  Match(
      statement.what,
      [&](const DeclareTile& s) {
        all(body[s.tile].valid_rows, body[s.tile].valid_cols, body[s.tile].address);
      },
      [&](const For& s) { all(s.begin, s.end, s.step); }, [&](const If& s) { visit(s.condition); },
      [&](const auto& s) {
        if constexpr (requires { s.value; }) visit(s.value);
      });
}

}  // namespace tilejit::ascend::compile
