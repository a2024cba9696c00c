#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ir/tile/tile_ir.h"
#include "ir/types/dtype.h"
#include "ir/types/packing.h"

namespace tilejit::ir {

// What a schedule is chosen for. Dynamic sizes appear as the typical value of their size class.
struct RowProblem {
  int64_t rows;
  int64_t cols;    // Of the widest row.
  int kernel = 0;  // Its number in the module.
};

struct MatmulProblem {
  int64_t rows;  // In all groups together.
  int64_t cols;
  int64_t depth;
  int64_t groups;  // 1 for a plain matmul.
  DType left;      // If it is quantized, both sides have an e8m0 scale for each kGroupValues.
  DType right;     // The widest of them. May be quantized.
  bool depth_contiguous;  // Every right operand is stored as [N, K], with unit stride along K.
  bool quantizes_left = false;
  int64_t most_rows = kOverflow;  // That any call can bring.
  // Of any of the right operands. Steps of columns and depth must be whole blocks of it,
  // or those of columns must divide one.
  Packing packing;
  int matmuls = 1;            // That share the left operand, each with an accumulator of its own.
  bool has_epilogue = false;  // The accumulators go to the vector unit.
  bool is_plain = false;      // It has no groups or codes, and a constant width and depth.

  bool operator==(const MatmulProblem&) const = default;
};

// Schedules are plain data. A box is made smaller where a static size needs less, down to a
// multiple of its granule.
struct RowSchedule {
  int64_t rows;
  int64_t cols;  // Wider rows are walked in a loop.
  // The top-k of floats in one tile strikes out each choice, and stores them all at the end.
  bool strikes_out = false;
};

struct MatmulSchedule {
  int64_t rows;
  int64_t cols;
  int64_t depth;
  int64_t granule = 1;
  tile::Layout left;
  tile::Layout right;
  tile::Layout acc;
  // If set, operands are loaded to the mat space in these layouts, and moved from there.
  std::optional<tile::Layout> left_stage;
  std::optional<tile::Layout> right_stage;

  // A task with at most `rows` valid rows takes its right operand in another way.
  struct FewRows {
    int64_t rows;
    int64_t depth;
    tile::Layout right;
    bool operator==(const FewRows&) const = default;
  };
  std::optional<FewRows> few_rows;

  // A task owns `cols` of the result, which are several blocks. It keeps `depth` of its left
  // operand staged while it walks them. If the matmul is deeper, it walks them again for each such
  // part, and adds to what it has stored; there is then no epilogue.
  struct Resident {
    int64_t cols;
    int64_t depth;
    bool operator==(const Resident&) const = default;
  };
  std::optional<Resident> resident;

  bool operator==(const MatmulSchedule&) const = default;
};

// All that lowering needs to know of a machine.
class Target {
 public:
  struct Traits {
    std::string name;
    // An accumulator can reach the vector unit within a kernel. If not, a matmul kernel only
    // stores it, and the epilogue is the next kernel.
    bool fuses_epilogues;
    // A matmul can load its left operand's rows through ids.
    bool gathers_left_operand;
    // A matmul's loads can neither convert nor stride: see plain_operands.h.
    bool needs_plain_operands = false;
    // A matmul can read weights of the quantized types. If not, and it needs plain operands, a
    // kernel before it expands them. Otherwise lowering refuses them.
    bool decodes_weights = false;
    // Matmuls run on cores of their own. These can store an accumulator but not clear one, and an
    // epilogue gets tiles that are too narrow to gather rows into.
    bool has_matmul_cores = false;
    // A task costs so much that a tile should take its rows from a long axis, however far apart.
    bool wants_tall_tiles = false;
  };

  virtual ~Target() = default;

  virtual Traits traits() const = 0;
  virtual RowSchedule Schedule(const RowProblem& problem) const = 0;
  virtual MatmulSchedule Schedule(const MatmulProblem& problem) const = 0;
  // The one packing of a weight that it can read beside this left operand, if there is any.
  virtual Packing PackingFor(DType /*left*/, DType /*right*/) const { return {}; }
  // How many tasks share the checking or the sorting of this many ids.
  virtual int64_t IdParts(int64_t /*ids*/) const { return 1; }
};

}  // namespace tilejit::ir
