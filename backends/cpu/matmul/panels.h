#pragma once

#include "backends/cpu/matmul/scheme.h"
#include "backends/cpu/weights/weights.h"
#include "ir/formats/packing.h"

// Matmuls as outer products with panels: copies of the weights in which the words of one depth and
// Isa::panel_width() columns are a line. It is the form for many left rows, which share the
// copying.
namespace tilejit::cpu {

// A taller tile packs all its panels at once and keeps a strip of left rows in the nearest cache. A
// shorter one, whose time depends more on memory, packs one panel while it fetches the next.
inline constexpr int kTallRows = 256;
inline bool IsTall(int64_t rows) { return rows > kTallRows; }

// A quantized group is its lines of codes, then one of scales, then one of offsets if it has them.
int LinesPerGroup(const Scheme& scheme);
int64_t PanelBytes(const Isa& isa, const Scheme& scheme, int64_t depth);

// The packing that makes a plain weight its own panels, though they still hold its type. For a
// quantized one, it is the order that a ColumnDecoder reads.
ir::Packing PanelPacking(const Isa& isa, const Scheme& scheme);

// Whether the registers have room for this many quantized rows' totals, beside a group's sums.
inline constexpr int kRowsWithTotals = 6;
bool KeepsTotals(const Isa& isa, const Scheme& scheme);

// The most left rows that one call takes.
int PanelRows(const Isa& isa, const Scheme& scheme);

struct PanelCall {
  Rows acc;         // It writes whole panels' widths.
  bool overwrites;  // `acc` holds nothing yet.
  Rows left;        // In LeftLayout::ForWords.
  Rows panels;      // One row for each.
  bool packed;      // They are the weight itself, in PanelPacking.
  llvm::Value* count;
  llvm::Value* depth;
  bool ragged;  // The depth may not be a multiple of PanelTripDepth.
  // With one panel: the next one's rows of the weight, to fetch from memory meanwhile. The calls
  // for the same panel share that work: this is call `turn` of `turns`.
  std::optional<Rows> ahead;
  int interleaved_rows;  // How many of those rows lie together, as those of a packed format do.
  llvm::Value* turn;
  llvm::Value* turns;
};

// The depth of one trip of the microkernel's loop.
int PanelTripDepth(const Scheme& scheme);

void CallPanels(Emitter& e, const Scheme& scheme, int rows, PanelCall call);

}  // namespace tilejit::cpu
