#pragma once

#include <map>

#include "backends/ascend/compile/options.h"
#include "backends/ascend/program/vocabulary.h"
#include "ir/lower/target.h"

namespace tilejit::ascend::compile {

// Chooses tile sizes. A matmul's are those that the timing model's costs favour. A row-wise
// kernel starts with large ones, which shrink until they fit.
class Scheduler final : public ir::Target {
 public:
  Scheduler(Chip chip, const Options& options) : chip_(chip), options_(options) {}

  std::string name() const override { return std::string(Name(chip_)); }
  Abilities abilities() const override;
  ir::RowSchedule Schedule(const ir::RowProblem& problem) const override;
  void EmitMatmul(ir::MatmulKernel& kernel) const override;
  ir::Packing PackingFor(ir::DType left, ir::DType right) const override;
  bool Reads(ir::Packing packing, ir::DType left, ir::DType right) const override;
  int64_t IdParts(int64_t ids) const override;

  // Makes the tiles of a row-wise kernel that has been scheduled smaller, unless they are the
  // smallest.
  bool Shrink(int kernel);
  // Whether they can get smaller and change no result, nor the number of sweeps over a row.
  bool ShrinksFreely(int kernel) const;

 private:
  struct RowTiles {
    ir::RowSchedule schedule;
    ir::RowProblem::Work work;
  };

  ir::RowSchedule FirstSchedule(const ir::RowProblem& problem) const;
  int64_t WantedLanes(const ir::RowProblem& problem) const;
  // The largest device's count. It sets how finely work is cut, and any number of cores can run it.
  int64_t VectorCores() const;

  Chip chip_;
  Options options_;
  mutable std::map<int, RowTiles> row_tiles_;  // By kernel.
};

}  // namespace tilejit::ascend::compile
