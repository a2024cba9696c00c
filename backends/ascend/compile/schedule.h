#pragma once

#include "backends/ascend/program/vocabulary.h"
#include "ir/lower/target.h"

namespace tilejit::ascend::compile {

// Chooses tile sizes. Each of the `halvings` makes the tiles of row-wise kernels smaller.
class Scheduler final : public ir::Target {
 public:
  static constexpr int kMaxHalvings = 12;

  Scheduler(Chip chip, int halvings) : chip_(chip), halvings_(halvings) {}

  Traits traits() const override;
  ir::RowSchedule Schedule(const ir::RowProblem& problem) const override;
  ir::ProductSchedule Schedule(const ir::ProductProblem& problem) const override;
  int64_t IdParts(int64_t ids) const override;

 private:
  // Of the largest device. It sets how finely work is cut, and any number of cores can share that.
  int64_t VectorCores() const;

  Chip chip_;
  int halvings_;
};

}  // namespace tilejit::ascend::compile
