#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>

#include "ir/lower/evaluator.h"
#include "ir/lower/kernels.h"
#include "ir/lower/sort_kernels.h"

namespace tilejit::ir {
namespace {

using tile::Index;
using tile::Piece;
using tile::Value;
using Values = std::vector<Value>;
using Kind = FusionGroup::Kind;
using enum ScalarOp;

// A task owns some rows. Each reduction, and each width that is stored, is one sweep over the
// columns. A row that fits one tile needs no loop, and its sweeps share their values.
class RowKernel {
 public:
  RowKernel(LoweringContext& context, const FusionGroup& group, const Domain& domain)
      : context_(context),
        group_(group),
        domain_(domain),
        schedule_(Schedule()),
        out_(context),
        tiles_(out_, group, domain_) {}

  void Emit(std::string name) && {
    tiles_.set_rows(out_.Spread(domain_.rows.extent, {schedule_.rows}));
    if (group_.WalksRows()) {
      std::ranges::remove_copy_if(group_.stores, std::back_inserter(unstored_),
                                  [&](const auto& store) { return IsLast(store); });
      EmitColumns();
      EmitStores();
    } else {
      const Piece cols = out_.Spread(domain_.cols.extent, {schedule_.cols});
      for (const FusionGroup::Store& store : group_.stores) tiles_.Store(store, cols);
    }
    std::move(out_).Submit(std::move(name));
  }

 private:
  Dim Width(NodeId id) const { return RowWidth(context_.node(id)); }

  RowProblem Problem() const {
    RowProblem problem{context_.Typical(domain_.rows.extent), context_.Typical(domain_.cols.extent),
                       context_.kernel_count(), domain_.form};
    if (!group_.WalksRows()) problem.work = RowProblem::Work::kElementwise;
    if (group_.kind == Kind::kRows) problem.work = RowProblem::Work::kReductions;
    if (domain_.cols.source != std::ssize(group_.shape) - 1) return problem;
    for (NodeId id : group_.nodes) {
      const Node& node = context_.node(id);
      const bool sweeps = node.As<primitive::Reduce>() || node.As<primitive::TopK>();
      problem.cols =
          std::max(problem.cols, context_.Typical(Width(sweeps ? node.operands[0] : id)));
    }
    return problem;
  }

  RowSchedule Schedule() const {
    RowSchedule schedule = context_.target().Schedule(Problem());
    if (ArgmaxChunk() > 0) schedule.rows = 1;
    return schedule;
  }

  bool EndsInArgmax() const {
    return group_.kind == Kind::kTopK &&
           IsArgmax(context_.node(group_.stores.back().node), context_.abilities());
  }

  // The size that balances starting each chunk with reading one again; 0 for no chunks.
  int64_t ArgmaxChunk() const {
    constexpr int64_t kLeastWidth = 1024, kChunkOverhead = 128;
    if (!EndsInArgmax() || domain_.form != RowProblem::Form::kPlain) return 0;
    const NodeId source = context_.node(group_.stores.back().node).operands[0];
    const int64_t width = context_.Typical(Width(source));
    if (width <= kLeastWidth) return 0;
    return std::bit_floor(static_cast<uint64_t>(std::sqrt(2.0 * kChunkOverhead * width)));
  }

  Value Column(DType dtype, std::variant<Index, float> value) {
    return out_.Make<tile::op::Splat>(TileOver(dtype, tiles_.rows(), Piece{}), value);
  }

  bool FitsOneTile(const Dim& width) const {
    return width.constant().value_or(kOverflow) <= schedule_.cols;
  }

  // Reduces `element`, which gives a full tile for any columns, over [0, width).
  Value ReduceRows(ScalarOp op, DType dtype, const Dim& width,
                   absl::FunctionRef<Value(const Piece&)> element) {
    Values init;
    if (!FitsOneTile(width))
      init.push_back(ReductionIdentity(out_, op, TileOver(dtype, tiles_.rows(), Piece{})));
    return out_.Sweep(width, {schedule_.cols}, init, [&](const Piece& cols, const Values& so_far) {
      const Value tile = element(cols);
      const Value part =
          out_.Make<tile::op::Reduce>(TileOver(dtype, tiles_.rows(), Piece{}), op, tile);
      return Values{so_far.empty() ? part : out_.Map(op, {so_far[0], part})};
    })[0];
  }

  // Every one-column value is computed outside the sweeps, in order, so that all of them see it.
  void EmitColumns() {
    for (NodeId id : group_.nodes) {
      const Node& node = context_.node(id);
      if (const auto* reduce = node.As<primitive::Reduce>()) {
        const NodeId source = node.operands[0];
        tiles_.Define(id, {},
                      ReduceRows(reduce->op, node.dtype, Width(source), [&](const Piece& cols) {
                        StoreEarlier(id, Width(source), cols);
                        return tiles_.EvaluateFull(source, cols);
                      }));
      } else if (Width(id) == 1 && !node.shape.empty() && !node.As<primitive::TopK>()) {
        tiles_.Evaluate(id, {});
      }
    }
  }

  // Stores the nodes of this width that come before `end`, in a sweep that is made anyway.
  void StoreEarlier(NodeId end, const Dim& width, const Piece& cols) {
    const auto is_due = [&](const FusionGroup::Store& store) {
      return store.node < end && Width(store.node) == width;
    };
    for (const FusionGroup::Store& store : unstored_) {
      if (is_due(store)) tiles_.Store(store, cols);
    }
    std::erase_if(unstored_, is_due);
  }

  void EmitStores() {
    while (!unstored_.empty()) {
      const Dim width = Width(unstored_.front().node);
      out_.Sweep(width, {schedule_.cols}, {}, [&](const Piece& cols, const Values&) {
        StoreEarlier(std::numeric_limits<NodeId>::max(), width, cols);
        return Values{};
      });
    }
    if (EndsInArgmax()) return EmitArgmax(context_.node(group_.stores.back().node).operands[0]);
    if (group_.kind == Kind::kTopK) EmitTopK(group_.stores.back().node);
    if (group_.kind == Kind::kScan) EmitScan(group_.stores.back().node);
  }

  // Whether it stores the top-k or the scan that the group ends in.
  bool IsLast(const FusionGroup::Store& store) const {
    return group_.kind != Kind::kRows && store.node == group_.stores.back().node;
  }

  void StoreLast(const Piece& cols, Value tile) {
    for (const FusionGroup::Store& store : group_.stores) {
      if (IsLast(store)) tiles_.Store(store, cols, tile);
    }
  }

  // A tile is summed from 0 and then raised, which rounds less than going on from the last sum.
  void EmitScan(NodeId id) {
    const Node& node = context_.node(id);
    Values start;
    if (!FitsOneTile(Width(id))) start.push_back(Column(node.dtype, Index(0)));
    out_.Sweep(Width(id), {schedule_.cols}, start, [&](const Piece& cols, const Values& before) {
      const Value tile = tiles_.EvaluateFull(node.operands[0], cols);
      const Value sums = out_.Make<tile::op::Scan>(out_.type(tile), tile);
      StoreLast(cols, before.empty() ? sums : out_.Map(kAdd, {sums, before[0]}));
      if (before.empty()) return Values{};
      const Value counts = out_.Make<tile::op::Iota>(TileOver(DType::kI32, Piece{}, cols), 1);
      const Value is_end = out_.Map(kEqual, {counts, out_.Splat(counts, cols.size)});
      const Value end = out_.Map(kSelect, {is_end, sums, out_.Splat(sums, Index(0))});
      const Value total = out_.Make<tile::op::Reduce>(out_.type(before[0]), kAdd, end);
      return Values{out_.Map(kAdd, {total, before[0]})};
    });
  }

  // Finds the largest value, and then its first position. Of a long row, only the first chunk that
  // holds that value is read twice.
  void EmitArgmax(NodeId source) {
    const Dim width = Width(source);
    const DType dtype = IsFloat(context_.node(source).dtype) ? DType::kF32 : DType::kI32;
    const auto values = [&](const Piece& cols) {
      return out_.Cast(tiles_.EvaluateFull(source, cols), dtype);
    };
    // The largest value is NaN if any is.
    const auto hits = [&](Value best, const Piece& cols) {
      const Value x = values(cols);
      const Value hit = out_.Map(kOr, {out_.Map(kEqual, {x, best}), out_.Map(kNotEqual, {x, x})});
      const Value positions =
          out_.Make<tile::op::Iota>(TileOver(DType::kI32, Piece{}, cols), cols.start);
      return out_.Map(kSelect, {hit, positions, out_.Splat(positions, Highest(DType::kI32))});
    };
    const int64_t chunk = ArgmaxChunk();
    if (chunk == 0) {
      const Value best = ReduceRows(kMax, dtype, width, values);
      return StoreLast({}, ReduceRows(kMin, DType::kI32, width,
                                      [&](const Piece& cols) { return hits(best, cols); }));
    }
    const tile::TileType single = TileOver(dtype, Piece{}, Piece{});
    const Values start = {ReductionIdentity(out_, kMax, single), Column(DType::kI32, 0)};
    const Values found =
        out_.Sweep(width, {chunk}, start, [&](const Piece& cols, const Values& last) {
          const Value part = out_.Make<tile::op::Reduce>(single, kMax, values(cols));
          const Value wins =
              out_.Map(kLess, {OrderKey(out_, last[0], false), OrderKey(out_, part, false)});
          return Values{out_.Map(kMax, {part, last[0]}),
                        out_.Map(kSelect, {wins, Column(DType::kI32, cols.start), last[1]})};
        });
    const Index first = out_.Collapse(kMax, found[1]);
    const Index rest = out_.Arith(kSub, {out_.Size(width), first});
    const Piece cols{first, out_.Arith(kMin, {out_.Arith(kMax, {rest, 1}), chunk}), chunk};
    StoreLast({}, out_.Make<tile::op::Reduce>(out_.type(found[1]), kMin, hits(found[0], cols)));
  }

  // Each round takes the least rank among the largest keys, and strikes it out. A rank is the
  // position, or for a NaN that less the width. All are floats, and none is a NaN.
  void EmitStrikingTopK(NodeId id, int64_t width, int64_t k) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const Piece cols{0, width, width};
    const auto iota = [&](const Piece& piece) {
      return out_.Make<tile::op::Iota>(TileOver(DType::kI32, Piece{}, piece), 0);
    };
    const auto reduce = [&](ScalarOp op, Value tile) {
      return out_.Make<tile::op::Reduce>(TileOver(DType::kF32, tiles_.rows(), Piece{}), op, tile);
    };
    const Value x =
        out_.Cast(tiles_.EvaluateFull(context_.node(id).operands[0], cols), DType::kF32);
    const Value is_nan = out_.Map(kNotEqual, {x, x});
    const Value positions = iota(cols);
    const Value early = out_.Map(kSub, {positions, out_.Splat(positions, width)});
    const Value ranks = out_.Cast(out_.Map(kSelect, {is_nan, early, positions}), DType::kF32);
    // Whole blocks of lanes are quicker to select from.
    const Piece wide{0, RoundUp(k, 8), RoundUp(k, 8)};
    const Value none = out_.Make<tile::op::Splat>(TileOver(DType::kF32, tiles_.rows(), wide), 0.0f);
    const Value turns = out_.Map(kAdd, {out_.Cast(none, DType::kI32), iota(wide)});

    const Values start = {out_.Map(kSelect, {is_nan, out_.Splat(x, kInfinity), x}), ranks, none};
    const Value chosen = out_.For(0, k, 1, start, [&](const Piece& round, const Values& left) {
      const Value key = left[0], rank = left[1];
      const Value is_best = out_.Map(kEqual, {key, reduce(kMax, key)});
      const Value first =
          reduce(kMin, out_.Map(kSelect, {is_best, rank, out_.Splat(x, kInfinity)}));
      const Value struck = out_.Map(kEqual, {rank, first});
      const Value is_turn = out_.Map(kEqual, {turns, out_.Splat(turns, round.start)});
      return Values{out_.Map(kSelect, {struck, out_.Splat(x, -kInfinity), key}),
                    out_.Map(kSelect, {struck, out_.Splat(x, kInfinity), rank}),
                    out_.Map(kSelect, {is_turn, first, left[2]})};
    })[2];
    const Value rank = out_.Cast(chosen, DType::kI32);
    const Value ids = out_.Map(kSelect, {out_.Map(kLess, {rank, out_.Splat(rank, 0)}),
                                         out_.Map(kAdd, {rank, out_.Splat(rank, width)}), rank});
    const Piece wanted{0, k, wide.box};
    const Value result =
        out_.Make<tile::op::Narrow>(TileOver(DType::kI32, tiles_.rows(), wanted), ids);
    StoreLast(wanted, result);
  }

  // Each round finds the first element that comes after the last round's, by key and then by
  // position. Nothing is marked or moved, so rows of any width need no storage.
  void EmitTopK(NodeId id) {
    const NodeId source = context_.node(id).operands[0];
    const Dim width = Width(source);
    const bool descending = context_.node(id).As<primitive::TopK>()->descending;
    if (schedule_.strikes_out && FitsOneTile(width) && FitsOneTile(Width(id)) && width != 1 &&
        descending && IsFloat(context_.node(source).dtype)) {
      return EmitStrikingTopK(id, *width.constant(), *Width(id).constant());
    }
    if (FitsOneTile(width) && FitsOneTile(Width(id)) &&
        SortsInTile(context_.graph(), context_.node(id), context_.abilities())) {
      const Piece all{0, *width.constant(), *width.constant()};
      const Piece best{0, *Width(id).constant(), all.box};
      const Value keys = OrderKey(out_, tiles_.EvaluateFull(source, all), descending);
      const Value order = out_.Make<tile::op::Argsort>(out_.type(keys), keys);
      return StoreLast(
          best, out_.Make<tile::op::Narrow>(TileOver(DType::kI32, tiles_.rows(), best), order));
    }
    const Index lowest = Lowest(DType::kI32);
    const Index highest = Highest(DType::kI32);
    std::optional<Value> whole_row;
    const auto keys = [&](const Piece& cols) {
      return whole_row ? *whole_row
                       : OrderKey(out_, tiles_.EvaluateFull(source, cols), !descending);
    };
    if (FitsOneTile(width)) whole_row = keys({0, *width.constant(), *width.constant()});
    const auto positions = [&](const Piece& cols) {
      return out_.Make<tile::op::Iota>(TileOver(DType::kI32, Piece{}, cols), cols.start);
    };

    const Values start = {Column(DType::kI32, highest), Column(DType::kI32, -1)};
    out_.Sweep(Width(id), {1}, start, [&](const Piece& round, const Values& last) {
      const auto is_left = [&](Value key, Value position) {
        const Value ties = out_.Map(kEqual, {key, last[0]});
        const Value ties_later = out_.Map(kAnd, {ties, out_.Map(kLess, {last[1], position})});
        return out_.Map(kOr, {out_.Map(kLess, {key, last[0]}), ties_later});
      };
      const Value best = ReduceRows(kMax, DType::kI32, width, [&](const Piece& cols) {
        const Value key = keys(cols);
        return out_.Map(kSelect, {is_left(key, positions(cols)), key, out_.Splat(key, lowest)});
      });
      // If the best key repeats the last, only positions after the last one count.
      const Value repeats = out_.Map(kEqual, {best, last[0]});
      const Value after = out_.Map(kSelect, {repeats, last[1], out_.Splat(best, -1)});
      const Value chosen = ReduceRows(kMin, DType::kI32, width, [&](const Piece& cols) {
        const Value key = keys(cols);
        const Value position = positions(cols);
        const Value hit =
            out_.Map(kAnd, {out_.Map(kEqual, {key, best}), out_.Map(kLess, {after, position})});
        return out_.Map(kSelect, {hit, position, out_.Splat(key, highest)});
      });
      StoreLast(round, chosen);
      return Values{best, chosen};
    });
  }

  LoweringContext& context_;
  const FusionGroup& group_;
  const Domain& domain_;
  const RowSchedule schedule_;
  LaunchBuilder out_;
  Evaluator tiles_;
  std::vector<FusionGroup::Store> unstored_;
};

}  // namespace

void EmitRowKernel(LoweringContext& context, const FusionGroup& group, std::string name) {
  const Domain domain = ChooseDomain(context, group);
  if (domain.form == RowProblem::Form::kColumns)
    return EmitColumnKernel(context, group, domain, std::move(name));
  RowKernel(context, group, domain).Emit(std::move(name));
}

}  // namespace tilejit::ir
