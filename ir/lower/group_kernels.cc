// Kernels that sort slots by expert, and cut the groups into tasks.

#include <algorithm>
#include <array>

#include "ir/lower/id_walker.h"

namespace tilejit::ir {
namespace {

using tile::Access;
using tile::Index;
using tile::Piece;
using tile::TileOver;
using Values = std::vector<tile::Value>;
using enum ScalarOp;

// Where a GroupBy's results begin. Its offsets begin at 0.
struct SortedParts {
  SortedParts(LaunchBuilder& out, const primitive::GroupBy& op)
      : places(out.Size(op.Start(op.kPlaces))),
        tokens(out.Size(op.Start(op.kTokens))),
        groups(out.Size(op.Start(op.kGroups))) {}

  Index places;
  Index tokens;
  Index groups;
};

void EmitSortInOneTask(LoweringContext& context, NodeId group_by) {
  const Node& node = context.node(group_by);
  const primitive::GroupBy& op = *node.As<primitive::GroupBy>();
  LaunchBuilder out(context);
  const int sorted = out.Bind(context.Stored(group_by).buffer, Access::kInOut);
  const Index rows = out.Size(op.slots);
  const SortedParts at(out, op);
  const auto describe_row = [&](Index row, Index token, Index group) {
    out.Write(sorted, out.Add(at.tokens, row), token);
    out.Write(sorted, out.Add(at.groups, row), group);
  };
  // offsets[id + 1] is first the group's count, then its next free row. It ends as the group's end,
  // which is where the next group begins.
  const auto take_row = [&](Index id) {
    const Index row = out.Read(sorted, out.Add(id, 1));
    out.Write(sorted, out.Add(id, 1), out.Add(row, 1));
    return row;
  };
  IdWalker ids(out, node.operands[0]);

  out.ForEach(0, op.groups + 1, [&](Index i) { out.Write(sorted, i, 0); });
  ids.Walk([&](Index, Index id) { out.If(out.Less(-1, id), [&] { take_row(id); }); });
  const Index used =
      out.For(1, op.groups + 1, 1, {out.AsValue(0)}, [&](const Piece& i, const Values& before) {
        const Index size = out.Read(sorted, i.start);
        out.Write(sorted, i.start, before[0]);
        return Values{out.AsValue(out.Add(before[0], size))};
      })[0];
  ids.Walk([&](Index slot, Index id) {
    out.Write(sorted, out.Add(at.places, slot), -1);
    out.If(out.Less(-1, id), [&] {
      const Index row = take_row(id);
      out.Write(sorted, out.Add(at.places, slot), row);
      describe_row(row, out.Arith(kDiv, {slot, op.slots_per_token}), id);
    });
  });
  out.ForEach(used, rows, [&](Index row) { describe_row(row, -1, -1); });
  std::move(out).Submit("sort_by_expert");
}

// The same sort in three launches, each with a task for every part of the ids. A bin is a group,
// and the empty slots are one more, the last.
class SortInParts {
 public:
  SortInParts(LoweringContext& context, NodeId group_by, int64_t parts)
      : context_(context),
        op_(*context.node(group_by).As<primitive::GroupBy>()),
        ids_(context.node(group_by).operands[0]),
        parts_(parts),
        bins_(op_.groups + 1),
        pitch_(RoundUp(bins_ + 1, kIdsPerLine)),
        sorted_(context.Stored(group_by).buffer),
        below_(context.NewTemporary(DType::kI32, parts * pitch_)),
        next_row_(context.NewTemporary(DType::kI32, parts * pitch_)) {}

  void Emit() const {
    Count();
    FindFirstRows();
    Scatter();
  }

 private:
  static constexpr int64_t kBinsPerTask = 32;

  Index BinOf(LaunchBuilder& out, Index id) const {
    return out.Arith(kSelect, {out.Less(id, 0), op_.groups, id});
  }

  void Count() const {
    LaunchBuilder out(context_);
    IdWalker ids(out, ids_, parts_);
    const int below = out.Bind(below_, Access::kInOut);
    const Index own = out.Mul(ids.part(), pitch_);
    const auto add = [&](Index bin, Index amount) {
      const Index entry = out.Add(own, bin);
      const Index sum = out.Add(out.Read(below, entry), amount);
      out.Write(below, entry, sum);
      return sum;
    };
    out.ForEach(0, bins_ + 1, [&](Index bin) { out.Write(below, out.Add(own, bin), 0); });
    ids.Walk([&](Index, Index id) { add(out.Add(BinOf(out, id), 1), 1); });
    out.For(1, bins_ + 1, 1, {out.AsValue(0)}, [&](const Piece& bin, const Values& before) {
      return Values{out.AsValue(add(bin.start, before[0]))};
    });
    std::move(out).Submit("count_by_expert");
  }

  // Before a part's first slot in a bin come the lower bins of every part, and that bin itself of
  // the earlier parts.
  void FindFirstRows() const {
    LaunchBuilder out(context_);
    const Index part = out.Spread(parts_, {1}).start;
    const Piece bins = out.Spread(bins_, {kBinsPerTask});
    const Piece all_parts{0, parts_, parts_};
    const auto below = [&](Index bin) {
      const tile::Address from{out.Bind(below_, Access::kIn), bin, 1, pitch_};
      return out.Make<tile::op::Load>(TileOver(DType::kI32, bins, all_parts), from, std::nullopt,
                                      0);
    };
    const tile::Value lower = below(bins.start);
    const tile::Value lower_or_same = below(out.Add(bins.start, 1));
    const tile::Value others = out.Make<tile::op::Iota>(TileOver(DType::kI32, {}, all_parts), 0);
    const tile::Value earlier = out.Map(kLess, {others, out.Splat(others, part)});
    const tile::Value first = out.Make<tile::op::Reduce>(
        TileOver(DType::kI32, bins, {}), kAdd, out.Map(kSelect, {earlier, lower_or_same, lower}));

    const Index entry = out.Add(out.Mul(part, pitch_), bins.start);
    out.Store({out.Bind(next_row_, Access::kOut), entry, 1, 0}, first);
    out.If(out.Arith(kEqual, {part, 0}),
           [&] { out.Store({out.Bind(sorted_, Access::kOut), bins.start, 1, 0}, first); });
    std::move(out).Submit("first_rows");
  }

  void Scatter() const {
    LaunchBuilder out(context_);
    IdWalker ids(out, ids_, parts_);
    const int next_row = out.Bind(next_row_, Access::kInOut);
    const int sorted = out.Bind(sorted_, Access::kOut);
    const SortedParts at(out, op_);
    ids.Walk([&](Index slot, Index id) {
      // Adjacent rows belong to different tasks, so each number is stored as a tile.
      const auto store = [&](Index offset, Index number) {
        const Index unless_empty = out.Arith(kSelect, {out.Less(id, 0), -1, number});
        out.Store({sorted, offset, 0, 0},
                  out.Make<tile::op::Splat>(TileOver(DType::kI32, {}, {}), unless_empty));
      };
      const Index entry = out.Add(out.Mul(ids.part(), pitch_), BinOf(out, id));
      const Index row = out.Read(next_row, entry);
      out.Write(next_row, entry, out.Add(row, 1));
      store(out.Add(at.places, slot), row);
      store(out.Add(at.tokens, row), out.Arith(kDiv, {slot, op_.slots_per_token}));
      store(out.Add(at.groups, row), id);
    });
    std::move(out).Submit("scatter_by_expert");
  }

  LoweringContext& context_;
  const primitive::GroupBy& op_;
  const NodeId ids_;
  const int64_t parts_;
  const int64_t bins_;
  const int64_t pitch_;  // Of the two tables.
  const BufferRef sorted_;
  const BufferRef below_;     // [part][b]: how many of the part's slots are in the bins below b.
  const BufferRef next_row_;  // [part][b]: the row for the part's next slot in bin b.
};

// The same sort of dense ids in two launches, with no scalar access. A slot's row is the number of
// slots that come before it, so the work grows with the square of their count.
class SortInPairs {
 public:
  SortInPairs(LoweringContext& context, NodeId group_by)
      : context_(context),
        op_(*context.node(group_by).As<primitive::GroupBy>()),
        ids_(context.node(group_by).operands[0]),
        count_(ElementCount(context.node(ids_).shape)),
        step_(TypicalCount(context, ids_) + op_.groups < kManyRows ? 8 : 16),
        sorted_(context.Stored(group_by).buffer),
        places_(context.NewTemporary(DType::kI32, count_)) {}

  void Emit() const {
    FindPlaces();
    DescribeRows();
  }

 private:
  static constexpr int64_t kManyRows = 384;
  static constexpr int64_t kTileSlots = 512;

  static tile::TileType Column(const Piece& rows) { return TileOver(DType::kI32, rows, {}); }
  static tile::TileType Row(const Piece& cols) { return TileOver(DType::kI32, {}, cols); }
  static tile::Value With(LaunchBuilder& out, ScalarOp op, tile::Value x, Index number) {
    return out.Map(op, {x, out.Splat(x, number)});
  }
  static tile::Value Clamped(LaunchBuilder& out, tile::Value x, Index highest) {
    return With(out, kMin, With(out, kMax, x, 0), highest);
  }

  static tile::Value Load(LaunchBuilder& out, const Placement& from, Index first,
                          const tile::TileType& type) {
    const Index offset = out.Add(out.Size(from.offset), first);
    return out.Load(type, {.from = {out.Bind(from.buffer, Access::kIn), offset, 1, 1}});
  }

  // A number that orders slots by their bins, and then by `turns`, which are below step_ + 2.
  tile::Value Keys(LaunchBuilder& out, tile::Value ids, tile::Value turns) const {
    const tile::Value empty = With(out, kLess, ids, 0);
    const tile::Value bins = out.Map(kSelect, {empty, out.Splat(ids, op_.groups), ids});
    return out.Map(kAdd, {With(out, kMul, bins, step_ + 2), turns});
  }

  // For each of a column of keys, how many slots have a lower one. Slots before `first` have the
  // turn 0, and the others count up from 1 as far as turns go.
  tile::Value CountLower(LaunchBuilder& out, tile::Value keys, Index first) const {
    const auto step = [&](const Piece& slots, const Values& sum) {
      const Index turn = out.Add(out.Arith(kSub, {slots.start, first}), 1);
      const tile::Value turns = Clamped(out, out.Make<tile::op::Iota>(Row(slots), turn), step_ + 1);
      const tile::Value ids = Load(out, context_.Stored(ids_), slots.start, Row(slots));
      const tile::Value lower = Clamped(out, out.Map(kSub, {keys, Keys(out, ids, turns)}), 1);
      return Values{
          out.Map(kAdd, {sum[0], out.Make<tile::op::Reduce>(out.type(keys), kAdd, lower)})};
    };
    return out.Sweep(count_, {kTileSlots}, {out.Splat(keys, 0)}, step)[0];
  }

  // The first tasks find the groups' offsets, and the others the slots' rows.
  void FindPlaces() const {
    LaunchBuilder out(context_);
    const int64_t first_slot = RoundUp(op_.groups + 1, step_);
    const Index start = out.Spread(count_ + first_slot, {step_}).start;
    const int sorted = out.Bind(sorted_, Access::kOut);
    const auto own = [&](Index first, Index end, absl::FunctionRef<void(const Piece&)> body) {
      out.If(out.Arith(kAnd, {out.Less(-1, first), out.Less(first, end)}), [&] {
        const Index rest = out.Arith(kMax, {out.Arith(kSub, {end, first}), 1});
        body({first, out.Arith(kMin, {rest, step_}), step_});
      });
    };
    own(start, op_.groups + 1, [&](const Piece& groups) {
      const tile::Value bins = out.Make<tile::op::Iota>(Column(groups), groups.start);
      out.Store({sorted, groups.start, 1, 0}, CountLower(out, With(out, kMul, bins, step_ + 2), 0));
    });
    own(out.Add(start, -first_slot), out.Size(count_), [&](const Piece& slots) {
      const tile::Value ids = Load(out, context_.Stored(ids_), slots.start, Column(slots));
      const tile::Value keys = Keys(out, ids, out.Make<tile::op::Iota>(Column(slots), 1));
      const tile::Value rows = CountLower(out, keys, slots.start);
      const tile::Value places =
          out.Map(kSelect, {With(out, kLess, ids, 0), out.Splat(ids, -1), rows});
      out.Store({out.Bind(places_, Access::kOut), slots.start, 1, 0}, places);
      out.Store({sorted, out.Add(SortedParts(out, op_).places, slots.start), 1, 0}, places);
    });
    std::move(out).Submit("place_by_expert");
  }

  // Each row looks for the slot whose place it is.
  void DescribeRows() const {
    LaunchBuilder out(context_);
    const Piece own = out.Spread(count_, {step_});
    const tile::Value rows = out.Make<tile::op::Iota>(Column(own), own.start);
    const auto step = [&](const Piece& slots, const Values& found) {
      const tile::Value hits =
          out.Map(kEqual, {Load(out, {places_}, slots.start, Row(slots)), rows});
      const auto pick = [&](tile::Value numbers, tile::Value before) {
        const tile::Value picked = out.Map(kSelect, {hits, numbers, out.Splat(numbers, -1)});
        return out.Map(kMax, {before, out.Make<tile::op::Reduce>(Column(own), kMax, picked)});
      };
      return Values{pick(out.Make<tile::op::Iota>(Row(slots), slots.start), found[0]),
                    pick(Load(out, context_.Stored(ids_), slots.start, Row(slots)), found[1])};
    };
    const tile::Value none = out.Splat(rows, -1);
    const Values found = out.Sweep(count_, {kTileSlots}, {none, none}, step);
    const tile::Value tokens = With(out, kDiv, found[0], op_.slots_per_token);
    const SortedParts at(out, op_);
    const int sorted = out.Bind(sorted_, Access::kOut);
    // The minimum keeps the -1 of a row that has no slot.
    out.Store({sorted, out.Add(at.tokens, own.start), 1, 0}, out.Map(kMin, {tokens, found[0]}));
    out.Store({sorted, out.Add(at.groups, own.start), 1, 0}, found[1]);
    std::move(out).Submit("describe_rows");
  }

  LoweringContext& context_;
  const primitive::GroupBy& op_;
  const NodeId ids_;
  const Dim count_;
  const int64_t step_;  // The rows of a task.
  const BufferRef sorted_;
  const BufferRef places_;  // A copy, since no kernel may both load and store a buffer.
};

// A task for each group, and one for the rows that follow the last.
void EmitGroupsInOrder(LoweringContext& context, NodeId group_by) {
  constexpr int64_t kTileRows = 1024;
  const Node& node = context.node(group_by);
  const primitive::GroupBy& op = *node.As<primitive::GroupBy>();
  LaunchBuilder out(context);
  const int ends = out.Bind(context.Stored(node.operands[0]).buffer, Access::kIn);
  const int sorted = out.Bind(context.Stored(group_by).buffer, Access::kOut);
  const Index group = out.Spread(op.groups + 1, {1}).start;
  const Index is_used = out.Less(group, op.groups);
  const Index before = out.Read(ends, out.Arith(kMax, {out.Add(group, -1), 0}));
  const Index own = out.Read(ends, out.Arith(kMin, {group, op.groups - 1}));
  const Index begin = out.Arith(kSelect, {out.Less(0, group), before, 0});
  const auto fill = [&](Index start, const Piece& piece, Index number) {
    out.Store({sorted, out.Add(start, piece.start), 0, 1},
              out.Make<tile::op::Splat>(TileOver(DType::kI32, {}, piece), number));
  };
  fill(group, {}, begin);
  const Index ids = SortedParts(out, op).groups, id = out.Arith(kSelect, {is_used, group, -1});
  out.For(begin, out.Arith(kSelect, {is_used, own, out.Size(op.slots)}), kTileRows, {},
          [&](const Piece& rows, const Values&) {
            fill(ids, rows, id);
            return Values{};
          });
  std::move(out).Submit("groups_in_order");
}

}  // namespace

void EmitCountingSort(LoweringContext& context, NodeId group_by) {
  const Node& node = context.node(group_by);
  if (node.As<primitive::GroupBy>()->is_in_order) return EmitGroupsInOrder(context, group_by);
  const int64_t count = TypicalCount(context, node.operands[0]);
  constexpr int64_t kMaxPairedIds = 1024;
  const int64_t groups = node.As<primitive::GroupBy>()->groups;
  if (!context.abilities().walk_ids && count > 0 && std::max(count, groups) <= kMaxPairedIds &&
      context.node(node.operands[0]).dtype == DType::kI32 && IsDense(context, node.operands[0])) {
    return SortInPairs(context, group_by).Emit();
  }
  const int64_t parts = context.target().IdParts(count);
  // Every part walks all the groups, so parts gain nothing if those outnumber the ids.
  if (parts == 1 || groups > count) {
    return EmitSortInOneTask(context, group_by);
  }
  SortInParts(context, group_by, parts).Emit();
}

BufferRef EmitWorkTable(LoweringContext& context, NodeId offsets, const GridAxis& axis) {
  const auto [known, is_new] = context.work_tables().try_emplace({offsets, axis.step, axis.groups});
  if (!is_new) return known->second;
  // With a dynamic extent, a bound that is a polynomial: no task is empty.
  const Dim capacity = axis.extent.constant() ? Dim(axis.TaskCount({})) : axis.extent;
  known->second = context.NewTemporary(DType::kI32, capacity * kWorkEntrySize);

  LaunchBuilder out(context);
  const Placement from = context.Stored(offsets);
  const int bounds = out.Bind(from.buffer, Access::kIn);
  const int table = out.Bind(known->second, Access::kOut);
  const int64_t experts = *context.node(offsets).shape[0].constant() - 1;
  const Index rows = out.Size(axis.extent);
  const auto bound = [&](Index group) {
    return out.Read(bounds, out.Add(out.Size(from.offset), group));
  };
  const auto write_entry = [&](Index entry, std::array<Index, kWorkEntrySize> fields) {
    for (int i = 0; i < kWorkEntrySize; ++i) {
      out.Write(table, out.Add(out.Mul(entry, kWorkEntrySize), i), fields[i]);
    }
  };
  const auto add_group = [&](Index group, Index begin, Index end, const Values& first_entry) {
    return out.For(begin, end, axis.step, first_entry,
                   [&](const Piece& piece, const Values& entry) {
                     write_entry(entry[0], {group, piece.start, piece.size});
                     return Values{out.AsValue(out.Add(entry[0], 1))};
                   });
  };

  Values used = out.For(0, experts, 1, {out.AsValue(0)}, [&](const Piece& i, const Values& entry) {
    const Index begin = bound(i.start);
    return add_group(i.start, begin, bound(out.Add(i.start, 1)), entry);
  });
  if (axis.groups > experts) used = add_group(experts, bound(experts), rows, used);
  // GridAxis::TaskCount, at run time.
  const Index tasks =
      out.Arith(kMin, {rows, out.Add(out.Arith(kDiv, {rows, axis.step}), axis.groups)});
  out.ForEach(used[0], tasks, [&](Index entry) { write_entry(entry, {}); });
  std::move(out).Submit("work_table");
  return known->second;
}

}  // namespace tilejit::ir
