#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

#include "ir/lower/evaluator.h"

namespace tilejit::ir {

// The boxes and layouts that all the blocks of a matmul kernel share. A box is made smaller where a
// static size needs less, down to a multiple of the granule.
struct MatmulTiles {
  int64_t rows;  // Of a task.
  int64_t cols;
  int64_t granule = 1;
  tile::Layout left = tile::Layout::kRowMajor;
  tile::Layout acc = tile::Layout::kRowMajor;
  // If set, operands are loaded to the mat space in these layouts, and moved from there.
  std::optional<tile::Layout> left_stage;
  std::optional<tile::Layout> right_stage;
  // See GridAxis::least_step. The rows of a grouped matmul keep their step.
  int64_t least_rows = 0;
  int64_t least_cols = 0;
};

// Where a matmul's left operand lies, aligned with its result.
Placement LeftOperand(LoweringContext& context, const Node& matmul);
// The load of a block of a matmul's weight. `matrix` is Evaluator::LocateMatrix, or the like.
tile::op::Load WeightLoad(LaunchBuilder& out, const Node& matmul,
                          absl::FunctionRef<tile::Address(NodeId)> matrix, const tile::Piece& depth,
                          const tile::Piece& cols);

// The parts from which a target builds the loop nest of a fusion group's matmuls: see
// Target::EmitMatmul. A block of the result carries one accumulator for each matmul through a loop
// over the depth, which loads each piece of the left operand once for all, and then runs the
// epilogue.
class MatmulKernel {
 public:
  using Values = std::vector<tile::Value>;

  // `context` and `group` must outlive this object.
  MatmulKernel(LoweringContext& context, const FusionGroup& group);

  MatmulProblem Problem() const;
  // Where several tasks of `cols` columns would each quantize the same left rows, has a launch
  // before them do it once. An activation group takes `group_bytes`. Call it before ForEachTask.
  void ShareQuantizing(int64_t cols, int64_t group_bytes);
  // Spreads the result over the grid, by expert if the matmuls are grouped. `task` then emits the
  // work of the task's rows() and the columns that it is given.
  void ForEachTask(const MatmulTiles& tiles, absl::FunctionRef<void(const tile::Piece& cols)> task);
  // One whole block: the loop over the depth, and the epilogue.
  void EmitBlock(const tile::Piece& cols, int64_t depth_step, tile::Layout right);
  void Submit(std::string name) &&;

  // The steps of EmitBlock, for a target that orders them in its own way.
  Values Zeros(const tile::Piece& cols);
  Values Accumulate(Values sums, tile::Value left, const tile::Piece& depth,
                    const tile::Piece& cols, tile::Layout right);
  // Where `adds` is not 0, a kernel with no epilogue adds the sums to what it has stored before.
  void Finish(const tile::Piece& cols, const Values& sums,
              std::optional<tile::Index> adds = std::nullopt);
  // Some depth of the task's rows of a plain left operand, in the mat space.
  tile::Value StageLeft(const tile::Piece& depth);

  tile::KernelBuilder& out() { return out_; }
  const Dim& depth() const { return depth_; }
  const Dim& width() const { return domain_.cols.extent; }
  tile::Piece rows() const { return evaluator_.rows(); }
  // For a branch in which more is known about the task's row count.
  void set_rows(const tile::Piece& rows) { evaluator_.set_rows(rows); }

 private:
  const primitive::Matmul& op() const { return *first_.As<primitive::Matmul>(); }
  DType RightType(NodeId matmul) const;
  int64_t experts() const;
  tile::Tiling Cut(int64_t step, int64_t least = 0) const { return {step, tiles_.granule, least}; }
  bool HasEpilogue() const;
  std::optional<Placement> EncodeMxOperand();

  void ForEachGroupedTask(absl::FunctionRef<void(const tile::Piece&)> task);
  tile::Value LoadOperand(tile::TileType type, std::optional<tile::Layout> stage,
                          const tile::op::Load& load);
  tile::Value LoadLeft(const tile::Piece& depth, std::optional<tile::Value> ids);
  tile::Value LoadMxLeft(const tile::Piece& depth);
  tile::Address Matrix(NodeId weight);
  tile::Value LoadRight(NodeId matmul, const tile::Piece& depth, const tile::Piece& cols,
                        tile::Layout layout);
  void SkipMasks(const tile::Piece& cols);
  void LoadRowsOfExpert(const tile::Piece& cols);

  LoweringContext& context_;
  const FusionGroup& group_;
  const std::vector<NodeId> matmuls_;  // They differ only in their weights.
  const Node& first_;
  const MatmulOperands operands_;            // The operands of the first matmul.
  const std::optional<Placement> mx_codes_;  // The left operand, if the target multiplies MX.
  const Dim depth_;
  const Domain domain_;
  MatmulTiles tiles_{};
  LaunchBuilder out_;
  Evaluator evaluator_;
  std::optional<Placement> quantized_rows_;  // Of the left operand, or of its gather's source.
  int64_t quantized_group_bytes_ = 0;
  tile::Index group_number_;  // The empty slots' group comes after the experts'.
  tile::Index expert_;
  bool multiplies_empty_slots_ = false;  // In the same code as the experts' rows.
  bool has_no_empty_slots_ = false;      // The code at hand: they have a branch of their own.
};

}  // namespace tilejit::ir
