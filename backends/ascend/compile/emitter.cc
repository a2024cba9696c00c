#include "backends/ascend/compile/emitter.h"

#include <string>

#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::compile {

TileId Emitter::Declare(Tile tile) {
  const TileId id = body_.AddTile(std::move(tile));
  Append(DeclareTile{id});
  return id;
}

TileId Emitter::DeclareInUb(absl::string_view name, Type type, const Extent& extent) {
  return Declare({.name = std::string(name),
                  .type = type,
                  .rows = extent.rows,
                  .cols = ir::RoundUp(extent.cols, kBlockBytes / ByteSize(type)),
                  .valid_rows = extent.valid_rows,
                  .valid_cols = extent.valid_cols});
}

TileId Emitter::View(TileId tile, const Expr& offset, absl::FunctionRef<void(Tile&)> edit) {
  Tile view = body_[tile];
  view.name = "view";
  view.address = view.owner ? view.address + offset : offset;
  view.owner = body_.OwnerOf(tile);
  edit(view);
  return Declare(std::move(view));
}

TileId Emitter::Reinterpret(TileId tile, Type type) {
  if (body_[tile].type == type) return tile;
  return View(tile, 0, [&](Tile& view) { view.type = type; });
}

TileId Emitter::WithValid(TileId tile, const Expr& valid_rows, const Expr& valid_cols) {
  if (body_[tile].valid_rows == valid_rows && body_[tile].valid_cols == valid_cols) return tile;
  return View(tile, 0, [&](Tile& view) {
    view.valid_rows = valid_rows;
    view.valid_cols = valid_cols;
  });
}

TileId Emitter::LineOf(TileId tile, const Expr& line) {
  const Tile whole = body_[tile];
  const bool fractal = whole.layout != Layout::kND;
  const int64_t pitch = fractal ? kBlockBytes : whole.cols * ByteSize(whole.type);
  return View(tile, line * pitch, [&](Tile& view) {
    view.name = "line";
    if (!fractal) view.rows = 1;
    (whole.layout == Layout::kZN ? view.valid_cols : view.valid_rows) = 1;
  });
}

Expr Emitter::Bind(absl::string_view name, Expr value) {
  if (value.constant()) return value;
  const VariableId variable = body_.AddVariable(name);
  Append(Let{variable, std::move(value)});
  return ValueOf(variable);
}

Expr Emitter::ReadScalar(absl::string_view name, Place place) {
  const VariableId variable = body_.AddVariable(name);
  Append(Read{variable, std::move(place)});
  return ValueOf(variable);
}

void Emitter::Loop(absl::string_view name, const Expr& begin, const Expr& end, const Expr& step,
                   absl::FunctionRef<void(const Expr&)> body) {
  const VariableId index = body_.AddVariable(name);
  Append(For{index, begin, end, step, Collect([&] { body(ValueOf(index)); })});
}

void Emitter::Pieces(absl::string_view name, const Expr& begin, const Expr& end, int64_t step,
                     bool repeats, absl::FunctionRef<void(const Expr&)> body) {
  repeats ? Loop(name, begin, end, step, body) : Branch(Less(begin, end), [&] { body(begin); });
}

void Emitter::Repeat(absl::string_view name, const Expr& count,
                     absl::FunctionRef<void(const Expr&)> body) {
  count == 1 ? body(0) : Loop(name, 0, count, 1, body);
}

void Emitter::Branch(const Expr& condition, absl::FunctionRef<void()> then,
                     absl::FunctionRef<void()> otherwise) {
  if (condition.constant()) return condition != 0 ? then() : otherwise();
  Append(If{condition, Collect(then), Collect(otherwise)});
}

Block Emitter::Collect(absl::FunctionRef<void()> emit) {
  Block outer = std::exchange(body_.statements, {});
  emit();
  return std::exchange(body_.statements, std::move(outer));
}

Expr ExprOf(const ir::Dim& dim) {
  Expr sum;
  for (const ir::Dim::Term& term : dim.terms()) {
    Expr product = term.coefficient;
    for (int symbol : term.symbols) product = product * Expr::Leaf(Expr::kSymbol, symbol);
    sum = sum + product;
  }
  return sum;
}

Expr CeilDiv(const Expr& count, int64_t step) { return (count + (step - 1)) / step; }

Expr Less(Expr a, Expr b) { return Expr::Binary(Expr::kLess, std::move(a), std::move(b)); }

Expr LessEqual(Expr a, Expr b) {
  return a == b ? 1 : Expr::Binary(Expr::kLessEqual, std::move(a), std::move(b));
}

Expr Both(Expr a, Expr b) {
  if (a == 0 || b == 1) return a;
  if (b == 0 || a == 1) return b;
  return Expr::Binary(Expr::kAnd, std::move(a), std::move(b));
}

}  // namespace tilejit::ascend::compile
