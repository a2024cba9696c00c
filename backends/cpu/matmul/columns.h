#pragma once

#include "backends/cpu/matmul/scheme.h"
#include "backends/cpu/weights/weights.h"

// Matmuls that decode a quantized weight in registers, with a unit of it in each lane. It is the
// form for a few left rows, unless those are floats and the weight is not packed: see dots.h.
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

// The most left rows that one call takes.
int ColumnRows(const Isa& isa, const Scheme& scheme);

// How many lanes each row of the weight takes, if it has at least `depth` values.
int ColumnParts(const Isa& isa, const Scheme& scheme, bool packed, int64_t depth);

struct ColumnCall {
  Rows acc;   // With one part, it writes a whole vector of each row.
  Rows left;  // In LeftLayout::ForWords.
  // With one part, it takes a vector's lanes of their rows, and fetches those that follow.
  Weights weights;
  int parts = 1;
  // With several parts, as in DotCall.
  llvm::Value* index = nullptr;
  llvm::Value* length = nullptr;
  llvm::Value* ahead = nullptr;
  bool overwrites = false;  // `acc` holds nothing yet.
};

void CallColumns(Emitter& e, const Scheme& scheme, int rows, ColumnCall call);

}  // namespace tilejit::cpu
