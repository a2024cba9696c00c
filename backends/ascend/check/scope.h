#pragma once

#include <map>
#include <vector>

#include "absl/status/status.h"

#include "backends/ascend/check/steps.h"
#include "ir/support/status.h"

namespace tilejit::ascend::check {

// A declared tile, with its expressions as values.
struct PlacedTile {
  const Tile* operator->() const { return type; }
  Extents box() const { return {type->rows, type->cols}; }
  // A fractal's rows and columns. A plain layout's fractal is one 32-byte block.
  std::pair<int64_t, int64_t> Fractal() const;

  const Tile* type = nullptr;
  TileId id{};
  Value address;
  Extents valid;
};

// What is known at one statement, and the means to state a rule about it. The first rule that
// fails is kept, so rules read as plain lists.
class Scope {
 public:
  explicit Scope(const Subject& subject);

  Chip chip() const { return subject_.chip; }
  const Kernel& kernel() const { return subject_.kernel; }
  const Body& body() const { return subject_.body; }
  const absl::Status& status() const { return status_; }

  // The message gives the cause, then "; " and the remedy.
  template <typename... Parts>
  bool Require(bool holds, const Parts&... message) {
    if (!holds && status_.ok()) status_ = Refused(message...);
    return holds;
  }

  Value Evaluate(const Expr& expr);
  Value& operator[](VariableId id) { return variables_[static_cast<int>(id)]; }
  const PlacedTile& operator[](TileId id) const { return tiles_[static_cast<int>(id)]; }
  Facts& facts() { return facts_; }
  struct Loop {
    Value index;
    Value step;
  };
  std::optional<Loop>& loop() { return loop_; }  // The innermost.

  Range RangeOf(const Value& value) const { return subject_.prover.RangeOf(value, facts_); }
  std::string Text(const Value& value) const { return ToString(RangeOf(value)); }
  bool AtMost(const Value& a, const Value& b) const;
  bool Equal(const Value& a, const Value& b) const;
  bool Multiple(const Value& value, int64_t of) const;

  void Declare(TileId id);
  // Both valid extents are at least 1, and inside the box.
  void RequireValid(const PlacedTile& tile);
  void RequireSame(absl::string_view what, const PlacedTile& a, const Value& of_a,
                   const PlacedTile& b, const Value& of_b);

  // These add an access to `step`, which must stay inside the tile's owner.
  void Touch(Step& step, const PlacedTile& tile, const Extents& extents, bool writes);
  void TouchBytes(Step& step, const PlacedTile& tile, const Value& begin, const Value& end,
                  bool writes);
  // For the cube's buffers: `pitches` stands in for the box, and `extents` is what is used.
  void TouchPacked(Step& step, const PlacedTile& tile, const Extents& pitches,
                   const Extents& extents, bool writes);
  void TouchGlobal(Step& step, const GlobalView& view, bool writes);

  // The address after the last block that holds part of `extents`.
  Value End(const PlacedTile& tile, const Extents& extents) const;

  // Bounds on all the valid elements of integer tiles, known within a run of plain statements.
  std::map<TileId, Range>& element_bounds() { return element_bounds_; }

 private:
  void RequireShape(const PlacedTile& tile);
  bool Sweeps(const Value& begin, const Value& end) const;

  const Subject& subject_;
  std::vector<Value> variables_;
  std::vector<PlacedTile> tiles_;
  Facts facts_;
  std::optional<Loop> loop_;
  std::map<TileId, Range> element_bounds_;
  absl::Status status_;
};

// The rules of each instruction. They record its accesses in `step`.
void CheckTransfer(Scope& scope, const Instruction& instruction, Step& step);
void CheckMatmul(Scope& scope, const Instruction& instruction, Step& step);
void CheckHandover(Scope& scope, const Instruction& instruction, Step& step);
void CheckVector(Scope& scope, const Instruction& instruction, Step& step);
void CheckNotify(Scope& scope, const Notify& notify, Step& step);
void CheckAwait(Scope& scope, const Await& await, Step& step);

}  // namespace tilejit::ascend::check
