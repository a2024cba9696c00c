#pragma once

#include "backends/cpu/matmul/scheme.h"
#include "backends/cpu/weights/weights.h"

// Matmuls as dot products with the rows of a [N, K] weight, which are read where they lie. It is
// the form for a few left rows, where the time goes to bringing the weights from memory. Those that
// are quantized first take the form of columns.h instead.
namespace tilejit::cpu {

// Memory delivers most when it is read in a few long runs at once. So the weight rows are cut into
// this many runs, and a call takes one row of each.
int DotStreams(const Isa& isa, const Scheme& scheme);

// The most left rows that one call takes.
int DotRows(const Isa& isa, const Scheme& scheme);
// How many weight rows meet `rows` left rows at a time.
int DotCols(const Isa& isa, const Scheme& scheme, int rows);

// Rows of a weight that are as short as a head of attention are too little work for a call each,
// and summing their lanes is much of it. So one call takes them all, and sums a vector of results
// at once.
bool HasShortRows(const Scheme& scheme, int64_t depth);
inline int ShortDotRows(const Isa& isa) { return isa.registers / 4; }

struct DotCall {
  Rows acc;   // It may write up to DotStreams - 1 columns past the weight's rows.
  Rows left;  // In LeftLayout::ForVectors.
  Weights weights;
  bool ragged;          // The depth may end inside a step.
  bool short_rows;      // Then the call takes every row, and may write as far as a panel does.
  llvm::Value* index;   // Within each run.
  llvm::Value* length;  // Of a run.
  // The calls for one index share the fetching of a later row of each run, which lies `ahead` bytes
  // on. This is call `turn` of `turns`.
  llvm::Value* ahead;
  llvm::Value* turn;
  llvm::Value* turns;
};

void CallDots(Emitter& e, const Scheme& scheme, int rows, DotCall call);

}  // namespace tilejit::cpu
