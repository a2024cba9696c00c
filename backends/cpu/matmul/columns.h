#pragma once

#include "backends/cpu/matmul/scheme.h"
#include "backends/cpu/weights/weights.h"

// Matmuls that decode a quantized weight in registers, with one of its rows in each lane. It is the
// form for a few left rows, unless those are floats and the weight is not packed: see dots.h.
namespace tilejit::cpu {

inline bool HasColumnForm(const Scheme& scheme, bool packed) {
  return scheme.format && (scheme.quantizes_left || packed);
}

// The most left rows that one call takes.
int ColumnRows(const Isa& isa, const Scheme& scheme);

struct ColumnCall {
  Rows acc;         // It writes a whole vector of each row.
  Rows left;        // In LeftLayout::ForWords.
  Weights weights;  // It takes a vector's lanes of their rows, and fetches those that follow.
};

void CallColumns(Emitter& e, const Scheme& scheme, int rows, ColumnCall call);

}  // namespace tilejit::cpu
