// Reductions over the rows of a transposed tensor, which are columns in memory. A task owns some of
// those side by side and walks down them, so it reads adjacent elements and adds no lanes together.

#include <algorithm>
#include <bit>

#include "ir/lower/evaluator.h"
#include "ir/lower/kernels.h"

namespace tilejit::ir {
namespace {

using tile::Index;
using tile::Piece;
using tile::Value;
using Values = std::vector<Value>;

class ColumnKernel {
 public:
  ColumnKernel(LoweringContext& context, const FusionGroup& group, const Domain& domain)
      : context_(context),
        group_(group),
        domain_(domain),
        out_(context),
        tiles_(out_, group, domain) {}

  void Emit(std::string name) && {
    const RowSchedule schedule = context_.target().Schedule(
        {context_.Typical(domain_.rows.extent), context_.Typical(domain_.cols.extent),
         context_.kernel_count(), domain_.form});
    cols_ = out_.Spread(domain_.cols.extent, {schedule.cols});
    // Whatever has one value for each column is computed outside the walks, so that all see it.
    for (NodeId id : group_.nodes) {
      const Node& node = context_.node(id);
      tiles_.MoveToRow(0);
      if (node.As<primitive::Reduce>()) {
        tiles_.Define(id, cols_, Reduce(node));
      } else if (RowWidth(node) == 1 && !node.shape.empty()) {
        tiles_.Evaluate(id, cols_);
      }
    }
    EmitStores();
    std::move(out_).Submit(std::move(name));
  }

 private:
  // A block is summed from 0 and then added to the total, which rounds less than one long chain.
  static constexpr int64_t kBlockRows = 512;

  // Combines `count` rows, which is a power of two, as a tree.
  Value ReduceRun(const Node& reduce, Index first, int64_t count) {
    if (count == 1) {
      tiles_.MoveToRow(first);
      return tiles_.EvaluateFull(reduce.operands[0], cols_);
    }
    const Value upper = ReduceRun(reduce, first, count / 2);
    const Value lower = ReduceRun(reduce, out_.Add(first, count / 2), count / 2);
    return out_.Map(reduce.As<primitive::Reduce>()->op, {upper, lower});
  }

  Value Reduce(const Node& reduce) {
    const ScalarOp op = reduce.As<primitive::Reduce>()->op;
    const auto identity = [&] {
      return ReductionIdentity(out_, op, TileOver(reduce.dtype, Piece{}, cols_));
    };
    const auto walk = [&](Index begin, Index end, int64_t step, Value start) {
      return out_.For(begin, end, step, {start}, [&](const Piece& rows, const Values& so_far) {
        return Values{out_.Map(op, {ReduceRun(reduce, rows.start, step), so_far[0]})};
      })[0];
    };
    // The running results are in memory, so several rows share one update of them. Each has its own
    // copy of the code.
    const int64_t run = std::bit_floor(std::clamp<size_t>(64 / group_.nodes.size(), 1, 8));
    const Dim height = RowWidth(context_.node(reduce.operands[0]));
    const Index all = out_.Size(height);
    const Index in_runs = out_.Mul(out_.Arith(ScalarOp::kDiv, {all, run}), run);
    const Value most = out_.For(
        0, in_runs, kBlockRows, {identity()}, [&](const Piece& block, const Values& total) {
          const Value part = walk(block.start, out_.Add(block.start, block.size), run, identity());
          return Values{out_.Map(op, {part, total[0]})};
        })[0];
    return height.KnownMultiple() % run == 0 ? most : walk(in_runs, all, 1, most);
  }

  // Stores of one height share a walk.
  void EmitStores() {
    const auto height_of = [&](const FusionGroup::Store& store) {
      return RowWidth(context_.node(store.node));
    };
    for (std::vector<FusionGroup::Store> left = group_.stores; !left.empty();) {
      const Dim height = height_of(left.front());
      const auto is_due = [&](const auto& store) { return height_of(store) == height; };
      out_.Sweep(height, {1}, {}, [&](const Piece& row, const Values&) {
        tiles_.MoveToRow(row.start);
        for (const FusionGroup::Store& store : left) {
          if (is_due(store)) tiles_.Store(store, cols_);
        }
        return Values{};
      });
      std::erase_if(left, is_due);
    }
  }

  LoweringContext& context_;
  const FusionGroup& group_;
  const Domain& domain_;
  LaunchBuilder out_;
  Evaluator tiles_;
  Piece cols_;
};

}  // namespace

void EmitColumnKernel(LoweringContext& context, const FusionGroup& group, const Domain& domain,
                      std::string name) {
  ColumnKernel(context, group, domain).Emit(std::move(name));
}

}  // namespace tilejit::ir
