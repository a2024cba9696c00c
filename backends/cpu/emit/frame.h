#pragma once

#include <optional>

#include "backends/cpu/emit/emitter.h"
#include "backends/cpu/rows/residency.h"
#include "ir/tile/ranges.h"
#include "ir/tile/tile_ir.h"

namespace tilejit::cpu {

namespace tile = ir::tile;

// Rows in memory, with unit stride along each.
struct Rows {
  llvm::Value* base;
  llvm::Value* pitch;  // In bytes.

  // As tile::RowRuns, if not 0. Only Row follows these, so no microkernel gets such rows.
  int64_t run = 0;
  llvm::Value* run_pitch = nullptr;

  llvm::Value* Row(Emitter& e, llvm::Value* row) const {
    if (run == 0) return e.At(base, e.CreateMul(row, pitch));
    return e.At(e.At(base, e.CreateMul(e.Div(row, run), run_pitch)),
                e.CreateMul(e.CreateURem(row, e.Int(run)), pitch));
  }
  Rows From(Emitter& e, llvm::Value* row) const { return {Row(e, row), pitch}; }
};

// What the values of one tile kernel have become in its LLVM function.
class Frame {
 public:
  // The function is a KernelFunction (see kernel_table.h).
  Frame(Emitter& e, const tile::Kernel& kernel);

  Emitter& emitter() const { return e_; }
  const tile::Kernel& kernel() const { return kernel_; }
  const tile::TileType& type(tile::Value value) const { return kernel_.type(value); }
  tile::Range RangeOf(tile::Index index) const { return ranges_.Of(index); }
  const Residency& residency(tile::Value value) const { return residency_[value]; }

  llvm::Value* Symbol(int index);
  llvm::Value* task() const;
  llvm::Value* halvings() const;
  llvm::Value* Index(tile::Index index) const;
  void SetIndex(tile::Value value, llvm::Value* index) { slots_[value].index = index; }
  // The address of an element, given in elements of the buffer.
  llvm::Value* Element(int buffer, tile::Index offset, std::optional<tile::Index> slice = {});
  llvm::Value* Bytes(tile::Index stride, ir::DType dtype) {
    return e_.Mul(Index(stride), ByteSize(dtype));
  }
  // Where each row of a tile at this address starts, and where each column does.
  Rows RowsAt(const tile::Address& at);
  Rows ColumnsAt(const tile::Address& at) { return LinesAt(at, at.col_stride); }

  // A tile is in scratch or in an output, or else is the recipe of its op.
  const std::optional<Rows>& stored(tile::Value value) const { return slots_[value].stored; }
  // The tile that has the same elements and is not a move, or is in memory.
  tile::Value BeforeMoves(tile::Value value) const;
  // Where the tile's rows lie, if they are adjacent elements at one pitch.
  std::optional<Rows> InMemory(tile::Value value);
  const tile::Op& recipe(tile::Value value) const { return *slots_[value].recipe; }
  void SetStored(tile::Value value, Rows rows) { slots_[value].stored = rows; }
  void SetRecipe(tile::Value value, const tile::Op& op) { slots_[value].recipe = &op; }

  // Scratch memory. Rows are padded so that a microkernel may overhang the valid columns.
  llvm::Value* Allocate(int64_t bytes);
  Rows AllocateRows(int64_t rows, int64_t cols, ir::DType dtype);
  Rows AllocateLike(tile::Value tile);
  // What `body` allocates is free again afterwards.
  void WithTemporaryScratch(absl::FunctionRef<void()> body);
  int64_t scratch_bytes() const { return scratch_peak_; }

 private:
  struct Slot {
    llvm::Value* index = nullptr;
    std::optional<Rows> stored;
    const tile::Op* recipe = nullptr;
  };

  Rows LinesAt(const tile::Address& at, tile::Index stride) {
    return {Element(at.buffer, at.offset, at.slice),
            Bytes(stride, kernel_.buffers[at.buffer].dtype)};
  }

  Emitter& e_;
  const tile::Kernel& kernel_;
  const tile::Ranges ranges_;
  const tile::ValueMap<Residency> residency_;
  tile::ValueMap<Slot> slots_;
  LlvmValues buffers_;
  int64_t scratch_used_ = 0;
  int64_t scratch_peak_ = 0;
};

}  // namespace tilejit::cpu
