#pragma once

#include <cstdint>
#include <string>

#include "ir/formats/packing.h"
#include "ir/tile/tile_ir.h"
#include "ir/types/dim.h"
#include "ir/types/dtype.h"

namespace tilejit::ir {

// What a schedule is chosen for. Dynamic sizes appear as the typical value of their size class.
struct RowProblem {
  // The last three are only for a target that has the ability.
  enum class Form : uint8_t {
    kPlain,
    kTransposes,      // An elementwise kernel that loads or stores a transposed tile.
    kTransposesRows,  // The same in a kernel whose tasks own whole rows.
    kColumns,         // A task walks down `rows`, to reduce each of its columns.
  };

  enum class Work : uint8_t {
    kElementwise,  // Columns are spread over tasks, as rows are.
    kReductions,   // A task owns whole rows, and sweeps those that no tile holds several times.
    kOther,
  };

  int64_t rows;
  int64_t cols;    // Of the widest row.
  int kernel = 0;  // The kernel's number in the module.
  Form form = Form::kPlain;
  Work work = Work::kOther;
};

struct MatmulProblem {
  int64_t rows;  // In all groups together.
  int64_t cols;
  int64_t depth;
  int64_t groups;  // 1 for a plain matmul.
  DType left;      // If it is quantized, both sides have an e8m0 scale for each kActivationGroup.
  DType right;     // The widest of them. May be quantized.
  bool depth_contiguous;  // Every right operand is stored as [N, K], with unit stride along K.
  bool quantizes_left = false;
  int64_t most_rows = kOverflow;  // The most rows that any call can bring.
  // The packing of any packed right operand. Steps of columns and depth must be whole blocks of
  // it, or the step of columns must divide one.
  Packing packing;
  int matmuls = 1;               // How many share the left operand, each with an accumulator.
  bool has_epilogue = false;     // The accumulators go to the vector unit.
  bool is_plain = false;         // It has no groups or codes, and a constant width and depth.
  bool cols_contiguous = false;  // Every right operand has unit stride along N.

  bool operator==(const MatmulProblem&) const = default;
};

// A box is made smaller where a static size needs less.
struct RowSchedule {
  int64_t rows;
  int64_t cols;  // Wider rows are walked in a loop.
  // The top-k of floats in one tile strikes out each choice, and stores them all at the end.
  bool strikes_out = false;
};

struct AttentionProblem {
  int64_t matrices;  // Of keys, counting one again for each set of `heads` that reads it.
  int64_t heads;     // How many share each, and so the rows of a tile.
  int64_t queries;
};

struct AttentionSchedule {
  int64_t queries;    // Of a task.
  int64_t keys;       // Of a block.
  int64_t parts;      // So many tasks share a query's keys, and a second kernel merges their sums.
  bool packs = true;  // Keys and values are copied to panels, and not multiplied where they lie.
  // Blocks begin at multiples of `keys`, so that no query's bits depend on what another sees.
  bool aligns_blocks = false;
  int64_t least_queries = 0;  // See GridAxis::least_step.
};

class MatmulKernel;

// All that lowering needs to know of a machine.
class Target {
 public:
  // What the target's kernels can do. Lowering works round what they cannot.
  struct Abilities {
    // Bring an accumulator to the vector unit. Without this, a matmul kernel only stores it, and
    // the epilogue is the next kernel.
    bool fuse_epilogues = true;
    // Store an accumulator as it is, without the vector unit.
    bool store_accumulators = false;
    // Use an accumulator that no multiply has written, as zeros.
    bool clear_accumulators = true;
    // Load the rows of a matmul's left operand through ids.
    bool gather_left_operands = true;
    // Load rows through ids in an epilogue, whose tiles may be too narrow for that to pay.
    bool gather_in_epilogues = true;
    // Start a task for a few rows at little cost. Without this, a tile takes its rows from a long
    // axis, however far apart they are.
    bool run_small_tasks = true;
    // Pass tiles from a matmul through the vector unit to a second one, in a loop. Without this,
    // attention keeps its scores in memory.
    bool fuse_attention = false;
    // How many elements a top-k may visit in all, in a round over the row for each choice, before
    // selecting and sorting is faster.
    int64_t topk_round_budget = 12000;
    // Load and store a tile whose columns are adjacent elements almost as fast as one whose rows
    // are.
    bool transpose_tiles = false;
    // Reduce the rows of a transposed tensor side by side. That adds in another order than for a
    // single row, which is never transposed.
    bool reduce_columns = false;
    // Collapse a tile to an index at little cost, and so choose what to load next.
    bool collapse_tiles = false;
    // The widest rows that it sorts in a tile.
    int64_t argsort_width = 0;
    // Read and write ids one by one at little cost. Without this, they go in tiles where they can.
    bool walk_ids = true;
  };

  virtual ~Target() = default;

  virtual std::string name() const = 0;
  virtual Abilities abilities() const = 0;
  virtual RowSchedule Schedule(const RowProblem& problem) const = 0;
  // Chooses the tiles for kernel.Problem(), and writes the loop nest with one kernel.ForEachTask.
  virtual void EmitMatmul(MatmulKernel& kernel) const = 0;
  // For a target that can fuse attention.
  virtual AttentionSchedule ScheduleAttention(const AttentionProblem& /*problem*/) const {
    return {};
  }
  // The best packing of a weight beside this left operand, if it can read any.
  virtual Packing PackingFor(DType /*left*/, DType /*right*/) const { return {}; }
  virtual bool Reads(Packing packing, DType left, DType right) const {
    return packing == PackingFor(left, right);
  }
  // How many tasks share the checking or the sorting of this many ids.
  virtual int64_t IdParts(int64_t /*ids*/) const { return 1; }
};

}  // namespace tilejit::ir
