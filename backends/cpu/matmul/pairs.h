#pragma once

#include "backends/cpu/matmul/columns.h"

// The columns form for bf16 rows and a packed weight with separate scales. Its codes are decoded to
// pairs of bf16, on the vector units that the multiplies leave idle, and each group's sums are
// scaled afterwards. So no weight is rounded.
namespace tilejit::cpu {

// The most left rows that a call takes, with one run of the weight or with kColumnRuns.
inline constexpr int kFewPairRows = 4;
int WidePairRows(const Scheme& scheme);

// The sums are added to `call.acc`.
void WritePairs(Emitter& e, const Scheme& scheme, int rows, const ColumnCall& call);

}  // namespace tilejit::cpu
