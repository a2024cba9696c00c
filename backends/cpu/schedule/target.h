#pragma once

#include <functional>
#include <optional>

#include "backends/cpu/isa.h"
#include "ir/lower/target.h"
#include "ir/tile/tile_ir.h"

namespace tilejit::cpu {

// The boxes of a task, and the form in which it takes the weights: kColumnMajor for dots or
// columns, and kPanels for panels.
struct MatmulSchedule {
  // A task with at most `rows` valid rows takes its weights in another form.
  struct FewRows {
    int64_t rows;
    int64_t depth;
    ir::tile::Layout right;
    bool operator==(const FewRows&) const = default;
  };

  int64_t rows;
  int64_t cols;
  int64_t depth;
  ir::tile::Layout right;
  std::optional<FewRows> few_rows;
};

// The CPU, as lowering sees it. Matmuls are scheduled by the cost model or by the tuner.
class CpuTarget final : public ir::Target {
 public:
  using Chooser = std::function<MatmulSchedule(const ir::MatmulProblem&)>;

  struct Demands {
    bool batch_invariant;
    bool one_launch;  // For each matmul.
  };

  CpuTarget(const Isa& isa, Chooser choose, Demands demands = {})
      : isa_(isa), choose_(std::move(choose)), demands_(demands) {}

  std::string name() const override { return "cpu"; }
  Abilities abilities() const override {
    return {.fuse_attention = true,
            .transpose_tiles = true,
            .reduce_columns = !demands_.batch_invariant,
            .collapse_tiles = true,
            .argsort_width = 256 * isa_.lanes};
  }
  ir::RowSchedule Schedule(const ir::RowProblem& problem) const override;
  void EmitMatmul(ir::MatmulKernel& kernel) const override;
  ir::AttentionSchedule ScheduleAttention(const ir::AttentionProblem& problem) const override;
  ir::Packing PackingFor(ir::DType left, ir::DType right) const override;

 private:
  const Isa& isa_;
  Chooser choose_;
  Demands demands_;
};

}  // namespace tilejit::cpu
