// Attention with an online softmax, so that the scores never reach memory. A task takes some
// queries of all the heads that share their keys, and walks the keys in blocks.

#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/lower/kernels.h"
#include "ir/lower/matmul_kernel.h"

namespace tilejit::ir {
namespace {

// Whether any of these masks or bounds has values of its own for each head.
template <typename Rule>
bool HeadsDiffer(const LoweringContext& context, const std::vector<Rule>& rules) {
  return std::ranges::any_of(rules, [&](const Rule& rule) {
    const Shape& shape = context.node(rule.node).shape;
    return shape.size() > 2 && shape.end()[-3] != 1;
  });
}

// One task's tiles. If the keys are cut into parts, the kernel that sums a part and the one that
// merges them each have one of these.
class AttentionTask {
 public:
  using Index = tile::Index;
  using Piece = tile::Piece;
  using Value = tile::Value;
  using Values = std::vector<Value>;
  using enum ScalarOp;

  // What some keys add up to: the greatest score, the sum of the weights, and that of the weighted
  // values. Each weight is exp(score - Shift(greatest)).
  enum Sum : uint8_t { kGreatest, kTotal, kWeighted };

  // `domain` has the heads that share a tile as the step of its last outer axis.
  AttentionTask(LaunchBuilder& out, const FusionGroup& group, const Domain& domain,
                const AttentionSchedule& schedule)
      : out_(out),
        context_(out.context()),
        group_(group),
        attention_(*group.attention),
        schedule_(schedule),
        heads_(domain.outer.empty() ? 1 : domain.outer.back().step),
        width_{0, *group.shape.back().constant(), *group.shape.back().constant()},
        tiles_(out, group, domain),
        queries_(out.Spread(domain.rows.extent,
                            {.step = schedule.queries, .least_step = LeastQueries()})) {
    tiles_.SetRowsInRuns(queries_, heads_);
    FindKeys();
  }

  Values SumAll() { return SumKeys(begin_, end_); }

  // `partial` holds each part's kWeighted, kGreatest and kTotal side by side in a row.
  static int64_t PartPitch(int64_t width) { return RoundUp(width + 2, 16); }

  void SumPart(const Placement& partial) {
    const Index part = out_.Spread(schedule_.parts, {1}).start;
    const Index length = PartLength();
    const Index begin = out_.Add(begin_, out_.Mul(part, length));
    out_.If(out_.Less(begin, end_), [&] {
      const Values sums = SumKeys(begin, out_.Arith(kMin, {out_.Add(begin, length), end_}));
      for (Sum sum : {kGreatest, kTotal, kWeighted}) {
        out_.Store(tiles_.Locate(partial, InPart(part, sum), tile::Access::kOut), sums[sum]);
      }
    });
  }

  Values MergeParts(const Placement& partial) {
    const Index length = PartLength();
    const auto count = [&](const Piece& part, const Values& used) {
      const Index begin = out_.Add(begin_, out_.Mul(part.start, length));
      return Values{out_.AsValue(out_.Add(used[0], out_.Less(begin, end_)))};
    };
    const Index used = out_.For(0, schedule_.parts, 1, {out_.AsValue(0)}, count)[0];
    return out_.For(0, used, 1, NoSums(), [&](const Piece& part, const Values& sums) {
      const auto load = [&](Sum sum) {
        return out_.Load(
            out_.type(sums[sum]),
            {.from = tiles_.Locate(partial, InPart(part.start, sum), tile::Access::kIn)});
      };
      const Value own_greatest = load(kGreatest);
      const Value greatest = out_.Map(kMax, {own_greatest, sums[kGreatest]});
      const Value factor = Power(own_greatest, Shift(greatest));
      return Added(sums, greatest, out_.Map(kMul, {load(kTotal), factor}),
                   out_.Map(kMul, {load(kWeighted), factor}));
    });
  }

  // Moves the sums from our shift to the graph's, normalizes them, and runs the epilogue.
  void Finish(const Values& sums) {
    tiles_.Define(attention_.maximum, {}, sums[kGreatest]);
    const Value correction = Power(Shift(sums[kGreatest]), tiles_.Evaluate(attention_.shift, {}));
    tiles_.Define(attention_.total, {}, out_.Map(kMul, {sums[kTotal], correction}));
    const Value factor = out_.Map(attention_.divides ? kDiv : kMul,
                                  {correction, tiles_.Evaluate(attention_.factor, {})});
    tiles_.Define(attention_.result, width_, out_.Map(kMul, {sums[kWeighted], factor}));
    for (const FusionGroup::Store& store : group_.stores) tiles_.Store(store, width_);
  }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr int64_t kKeyGranule = 16;  // The widest vector of scores.

  const Node& node(NodeId id) const { return context_.node(id); }
  tile::TileType Over(DType dtype, const Piece& cols, tile::Space space = tile::Space::kVec) const {
    return TileOver(dtype, tiles_.rows(), cols, space);
  }
  Value Reduced(ScalarOp op, Value tile) {
    tile::TileType column = out_.type(tile);
    column.valid_cols = column.cols = 1;
    return out_.Make<tile::op::Reduce>(column, op, tile);
  }

  // Tasks may be halved only if a query's blocks begin where they would with any other queries.
  int64_t LeastQueries() const {
    const bool begin_at_0 = std::ranges::all_of(attention_.bounds, &Attention::Bound::is_end);
    const bool same_blocks = schedule_.parts == 1 && (begin_at_0 || schedule_.aligns_blocks);
    return same_blocks ? schedule_.least_queries : 0;
  }

  // Narrows the keys to those that the bounds let some query of the task see.
  void FindKeys() {
    end_ = out_.Size(node(attention_.scores).shape.back());
    for (const Attention::Bound& bound : attention_.bounds) {
      const Value column = tiles_.Evaluate(bound.node, {});
      const Index key = out_.Add(out_.Collapse(bound.is_end ? kMax : kMin, column), bound.offset);
      Index& limit = bound.is_end ? end_ : begin_;
      limit = out_.Arith(bound.is_end ? kMin : kMax, {limit, key});
    }
    const int64_t granule = schedule_.aligns_blocks ? schedule_.keys : kKeyGranule;
    if (begin_ != 0) begin_ = out_.Mul(out_.Arith(kDiv, {begin_, granule}), granule);
  }

  // An equal share of the keys, but at least two blocks: storing and merging the sums of each
  // single block slows one thread by 2%.
  Index PartLength() {
    const int64_t round = schedule_.parts * kKeyGranule;
    const int64_t fewest = schedule_.parts * 2 * schedule_.keys;
    const Index keys = out_.Arith(kMax, {out_.Arith(kSub, {end_, begin_}), fewest});
    return out_.Mul(out_.Arith(kDiv, {out_.Add(keys, round - 1), round}), kKeyGranule);
  }

  Piece InPart(Index part, Sum sum) {
    const Index start = out_.Mul(part, PartPitch(width_.box));
    return sum == kWeighted ? Piece{start, width_.size, width_.box}
                            : Piece{out_.Add(start, width_.box + sum)};
  }

  Values NoSums() {
    return {out_.Make<tile::op::Splat>(Over(DType::kF32, {}), -kInfinity),
            out_.Make<tile::op::Splat>(Over(DType::kF32, {}), 0.0f),
            out_.Make<tile::op::Splat>(Over(DType::kF32, width_), 0.0f)};
  }

  // It is finite while every key so far is hidden, so that their weights are 0 and not NaN.
  Value Shift(Value greatest) {
    return out_.Map(kMax, {greatest, out_.Splat(greatest, std::numeric_limits<float>::lowest())});
  }
  Value Power(Value x, Value shift) { return out_.Map(kExp, {out_.Map(kSub, {x, shift})}); }

  // `total` and `weighted` are taken against `greatest`, which includes the earlier keys.
  Values Added(const Values& sums, Value greatest, Value total, Value weighted) {
    const Value decay = Power(sums[kGreatest], Shift(greatest));
    return {greatest, out_.Map(kMulAdd, {sums[kTotal], decay, total}),
            out_.Map(kMulAdd, {sums[kWeighted], decay, weighted})};
  }

  Values SumKeys(Index begin, Index end) {
    const auto add = [&](const Piece& keys, const Values& sums) { return AddBlock(keys, sums); };
    const auto add_seen = [&](const Piece& keys, const Values& sums) {
      // One trip, or none if the masks hide the whole block.
      return out_.For(keys.start, EndOfSeen(keys), keys.box, sums, add);
    };
    if (attention_.masks.empty()) return out_.For(begin, end, schedule_.keys, NoSums(), add);
    return out_.For(begin, end, schedule_.keys, NoSums(), add_seen);
  }

  // One past the last of the keys that the masks let a query see, or 0.
  Index EndOfSeen(const Piece& keys) {
    Evaluator masks = tiles_;
    if (!HeadsDiffer(context_, attention_.masks)) masks.SetRowsInRuns(queries_, 1);
    Value ends =
        out_.Make<tile::op::Iota>(TileOver(DType::kI32, {}, keys), out_.Add(keys.start, 1));
    for (const auto [id, kind] : attention_.masks) {
      Value test = masks.Evaluate(id, keys);
      if (kind == Attention::Mask::kNotMinusInfinity) {
        test = out_.Cast(test, DType::kF32);
        test = out_.Map(kNotEqual, {test, out_.Splat(test, -kInfinity)});
      }
      const Value none = out_.Splat(ends, 0);
      ends = kind == Attention::Mask::kFalse ? out_.Map(kSelect, {test, none, ends})
                                             : out_.Map(kSelect, {test, ends, none});
    }
    return out_.Collapse(kMax, Reduced(kMax, ends));
  }

  Value Multiply(Value left, Value right, const Piece& cols) {
    const Value zeros =
        out_.Make<tile::op::Splat>(Over(DType::kF32, cols, tile::Space::kAcc), Index(0));
    const Value sums = out_.Make<tile::op::Mma>(out_.type(zeros), zeros, left, right);
    return out_.Make<tile::op::Move>(Over(DType::kF32, cols), sums);
  }

  // The layout of a right operand whose elements lie so.
  tile::Layout RightLayout(bool depth_is_adjacent) const {
    if (schedule_.packs) return tile::Layout::kPanels;
    return depth_is_adjacent ? tile::Layout::kColumnMajor : tile::Layout::kRowMajor;
  }

  Value LoadWeight(const Node& matmul, const Piece& depth, const Piece& cols) {
    const auto matrix = [&](NodeId weight) { return tiles_.LocateMatrix(weight); };
    const tile::op::Load load = WeightLoad(out_, matmul, matrix, depth, cols);
    const tile::Layout layout = RightLayout(load.from.row_stride == 1);
    const DType dtype = WeightType(context_.graph(), matmul);
    return out_.Load(TileOver(dtype, depth, cols, tile::Space::kRight, layout), load);
  }

  Value Product(const Node& matmul, const Piece& keys) {
    const int64_t size = *node(matmul.operands[0]).shape.back().constant();
    const Piece depth{0, size, size};
    const Value left =
        out_.Load(Over(node(matmul.operands[0]).dtype, depth, tile::Space::kLeft),
                  {.from = tiles_.Locate(LeftOperand(context_, matmul), depth, tile::Access::kIn)});
    return Multiply(left, LoadWeight(matmul, depth, keys), keys);
  }

  Value LoadValues(const Piece& keys) {
    if (!attention_.decoded) return LoadWeight(node(attention_.result), keys, width_);
    const Node& decoded = node(*attention_.decoded);
    tile::Address from = tiles_.LocateMatrix(decoded.operands[0]);
    std::swap(from.row_stride, from.col_stride);
    out_.Advance(from, keys.start, from.row_stride);
    const Value values = out_.Load(
        TileOver(DType::kF32, keys, width_),
        {.from = from, .format = decoded.As<primitive::Dequantize>()->quantization.format});
    return out_.Make<tile::op::Move>(
        TileOver(DType::kF32, keys, width_, tile::Space::kRight, RightLayout(false)), values);
  }

  Values AddBlock(const Piece& keys, const Values& sums) {
    for (NodeId id : attention_.products) tiles_.Define(id, keys, Product(node(id), keys));
    const Value scores = tiles_.EvaluateFull(attention_.scores, keys);
    const Value greatest = out_.Map(kMax, {Reduced(kMax, scores), sums[kGreatest]});
    Value weights = Power(scores, Shift(greatest));
    const Value total = Reduced(kAdd, weights);
    for (DType dtype : attention_.roundings) weights = out_.Cast(weights, dtype);
    const Value left = out_.Make<tile::op::Move>(
        Over(out_.type(weights).dtype, keys, tile::Space::kLeft), weights);
    return Added(sums, greatest, total, Multiply(left, LoadValues(keys), width_));
  }

  LaunchBuilder& out_;
  LoweringContext& context_;
  const FusionGroup& group_;
  const Attention& attention_;
  const AttentionSchedule& schedule_;
  const int64_t heads_;  // For each query, in a tile's rows.
  const Piece width_;    // Of the result.
  Evaluator tiles_;
  const Piece queries_;
  Index begin_;  // The keys that the task's queries may see.
  Index end_;
};

// How many consecutive heads read the same keys and values, up to what a tile should hold.
int64_t HeadsInTile(const LoweringContext& context, const Attention& attention) {
  constexpr int64_t kMostHeads = 128;
  int64_t share = BatchesPerMatrix(context.graph(), context.node(attention.result));
  for (NodeId id : attention.products) {
    share = std::gcd(share, BatchesPerMatrix(context.graph(), context.node(id)));
  }
  int64_t heads = std::min(share, kMostHeads);
  while (share % heads != 0) --heads;
  return heads;
}

}  // namespace

void EmitAttentionKernel(LoweringContext& context, const FusionGroup& group,
                         const std::string& name) {
  const Attention& attention = *group.attention;
  const int rank = static_cast<int>(group.shape.size());
  const int64_t heads = HeadsInTile(context, attention);
  Domain domain{.rows = {group.shape[rank - 2], rank - 2}, .cols = {group.shape.back(), rank - 1}};
  for (int axis = 0; axis < rank - 2; ++axis) {
    domain.outer.push_back({group.shape[axis], axis, axis == rank - 3 ? heads : 1});
  }

  const int64_t width = *group.shape.back().constant();
  const int64_t batches =
      context.Typical(ElementCount(absl::MakeSpan(group.shape).first(rank - 2)));
  const AttentionSchedule schedule = context.target().ScheduleAttention(
      {std::max<int64_t>(batches / heads, 1), heads,
       std::max<int64_t>(context.Typical(domain.rows.extent), 1)});
  LaunchBuilder out(context);
  if (schedule.parts == 1) {
    AttentionTask task(out, group, domain, schedule);
    task.Finish(task.SumAll());
    return std::move(out).Submit(name);
  }
  Shape shape = group.shape;
  shape.back() = schedule.parts * AttentionTask::PartPitch(width);
  const Placement partial{context.NewTemporary(DType::kF32, ElementCount(shape)), 0,
                          DenseStrides(shape)};
  AttentionTask(out, group, domain, schedule).SumPart(partial);
  std::move(out).Submit(name);

  // Heads share nothing in the merge, unless their bounds together have placed the parts.
  if (heads > 1 && !HeadsDiffer(context, attention.bounds)) domain.outer.back().step = 1;
  LaunchBuilder merge(context);
  AttentionTask task(merge, group, domain, schedule);
  task.Finish(task.MergeParts(partial));
  std::move(merge).Submit("merge_" + name);
}

}  // namespace tilejit::ir
