#pragma once

#include "backends/cpu/matmul/scheme.h"
#include "backends/cpu/weights/weights.h"

// Matmuls that decode a quantized weight in registers, with a unit of it in each lane. It is the
// form for a few left rows, unless those are floats and the weight is not packed: see dots.h. If
// DecodesForFree, it serves many rows too, with a vector from each of kColumnRuns runs of the
// weight.
//
// Each lane has a row of its own, and so a column of the result. Small units that are not packed
// are read faster in long runs, so kColumnRuns rows then share the lanes, each with consecutive
// units.
namespace tilejit::cpu {

inline constexpr int kColumnRuns = 2;
// Of each run. One row is too little work for a call, but a loop over them takes a register.
inline int RunRowsPerCall(const Isa& isa) { return isa.registers > 16 ? 8 : 1; }

inline bool HasColumnForm(const Scheme& scheme, bool packed) {
  return scheme.format && (scheme.quantizes_left || packed);
}

// Whether a weight is decoded in the time that its multiplies take anyway, given enough left rows.
// Panels then have nothing to save.
bool DecodesForFree(const Isa& isa, const Scheme& scheme, bool packed);

// The most left rows that one call takes, with one run of the weight or with kColumnRuns.
int ColumnRows(const Isa& isa, const Scheme& scheme);
int WideColumnRows(const Scheme& scheme);
// The most left rows for which columns are faster than panels.
int MostColumnRows(const Isa& isa, const Scheme& scheme);

// How many lanes each row of the weight takes, if it has at least `depth` values.
int ColumnParts(const Isa& isa, const Scheme& scheme, bool packed, int64_t depth);

struct ColumnCall {
  Rows acc;   // With one part, it writes a whole vector for each run, so rows need padding.
  Rows left;  // In LeftLayout::ForWords.
  Weights weights;
  int parts;
  // The weight's rows are cut into `runs` of `length`, and a call starts at row `index` of each.
  // With one part, it takes a vector's lanes of rows from there.
  int runs;
  llvm::Value* length;
  llvm::Value* index;
  bool overwrites;  // `acc` holds nothing yet.
  // With several parts: from a row to the later one that is fetched meanwhile, in bytes.
  llvm::Value* ahead;
  // The calls for the same weight rows share the fetching: this is call `turn` of `turns`.
  llvm::Value* turn;
  llvm::Value* turns;
};

// The last run may end early, and the last vector of a packed weight then stands in.
llvm::Value* FirstRowOfRun(Emitter& e, const ColumnCall& call, int run);

void CallColumns(Emitter& e, const Scheme& scheme, int rows, ColumnCall call);

}  // namespace tilejit::cpu
