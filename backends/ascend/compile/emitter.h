#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"

#include "backends/ascend/compile/options.h"
#include "backends/ascend/program/program.h"
#include "ir/types/dim.h"

namespace tilejit::ascend::compile {

// A box, before any padding, and the part of it that is valid.
struct Extent {
  int64_t rows;
  int64_t cols;
  Expr valid_rows;
  Expr valid_cols;

  Extent Transposed() const { return {cols, rows, valid_cols, valid_rows}; }
};

// Appends statements to a body. Tiles get their addresses later, and there are no flags yet.
class Emitter {
 public:
  explicit Emitter(Chip chip, const Options& options = {}) : chip_(chip), options_(options) {}

  Chip chip() const { return chip_; }
  const Options& options() const { return options_; }
  Body& body() { return body_; }
  // A copy, since declaring a tile moves the others.
  Tile operator[](TileId id) const { return body_[id]; }

  TileId Declare(Tile tile);
  // A row-major tile in UB, whose rows are padded to whole blocks.
  TileId DeclareInUb(absl::string_view name, Type type, const Extent& extent);
  // The bytes of `tile` from `offset` on. The view's type starts as the tile's, for `edit` to
  // change.
  TileId View(TileId tile, const Expr& offset, absl::FunctionRef<void(Tile&)> edit);
  // The same bytes as elements of another type of the same size.
  TileId Reinterpret(TileId tile, Type type);
  TileId WithValid(TileId tile, const Expr& valid_rows, const Expr& valid_cols);
  // One row of a tile, or one column if it is ZN.
  TileId LineOf(TileId tile, const Expr& line);

  void Emit(Op op, std::vector<Operand> operands) { Append(Instruction{op, std::move(operands)}); }
  template <typename Kind>
  void Append(Kind statement) {
    body_.statements.push_back({std::move(statement)});
  }

  // Names the value, unless it is a constant.
  Expr Bind(absl::string_view name, Expr value);
  Expr ReadScalar(absl::string_view name, Place place);

  void Loop(absl::string_view name, const Expr& begin, const Expr& end, const Expr& step,
            absl::FunctionRef<void(const Expr& index)> body);
  // The same, but a loop that is known not to `repeat` becomes a branch.
  void Pieces(absl::string_view name, const Expr& begin, const Expr& end, int64_t step,
              bool repeats, absl::FunctionRef<void(const Expr& start)> body);
  // Calls `body` for 0 up to `count`. A single trip needs no loop.
  void Repeat(absl::string_view name, const Expr& count,
              absl::FunctionRef<void(const Expr& index)> body);
  // For a constant condition, only the arm that is taken is emitted.
  void Branch(
      const Expr& condition, absl::FunctionRef<void()> then,
      absl::FunctionRef<void()> otherwise = [] {});

 private:
  Block Collect(absl::FunctionRef<void()> emit);

  Chip chip_;
  Options options_;
  Body body_;
};

Expr ExprOf(const ir::Dim& dim);
Expr CeilDiv(const Expr& count, int64_t step);
Expr Less(Expr a, Expr b);
Expr LessEqual(Expr a, Expr b);
// The conjunction of two conditions that are 0 or 1. A constant one is folded away.
Expr Both(Expr a, Expr b);

}  // namespace tilejit::ascend::compile
