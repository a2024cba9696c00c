#include <algorithm>
#include <array>
#include <cstddef>

#include "ir/lower/kernels.h"

// Kernels that walk ids one by one, in order. There are a few per token, so one task does for a
// short list. A long one is cut into parts, if the target asks for it.
namespace tilejit::ir {
namespace {

using tile::Access;
using tile::Index;
using tile::Piece;
using tile::TileOver;
using Values = std::vector<tile::Value>;
using enum ScalarOp;

constexpr int64_t kTileIds = 1024;

int64_t TypicalCount(const LoweringContext& context, NodeId ids) {
  return context.Typical(ElementCount(context.node(ids).shape));
}

bool IsDense(const LoweringContext& context, NodeId ids) {
  return context.views()[ids].strides == DenseStrides(context.node(ids).shape);
}

// Calls `visit(position, id)` for each element of an integer node, in row-major order. With several
// `parts`, the kernel gets a task for each, and a task walks its own: whole lines of positions.
class IdWalker {
 public:
  using Visit = absl::FunctionRef<void(Index position, Index id)>;

  IdWalker(LaunchBuilder& out, NodeId ids, int64_t parts = 1)
      : out_(out),
        shape_(out.context().node(ids).shape),
        from_(out.context().Stored(ids)),
        parts_(parts),
        part_(out.Spread(parts, {1}).start) {
    if (from_.strides != DenseStrides(shape_)) return;
    shape_ = {ElementCount(shape_)};
    from_.strides = {1};
  }

  Index part() const { return part_; }
  void Walk(Visit visit) { Walk(0, 0, out_.Size(from_.offset), visit); }

  bool is_dense() const { return from_.strides == Shape{1}; }
  // The task's first position and its end, among dense ids.
  std::pair<Index, Index> Span() {
    const Index count = out_.Size(shape_[0]);
    return parts_ > 1 ? OwnSpan(count) : std::pair<Index, Index>(0, count);
  }
  // Some dense ids as a row of i32, or of i64 if they are stored so.
  tile::Value Load(const Piece& positions) {
    const int buffer = out_.Bind(from_.buffer, Access::kIn);
    const DType dtype = out_.kernel().buffers[buffer].dtype;
    const tile::Address from{buffer, out_.Add(out_.Size(from_.offset), positions.start), 0, 1};
    return out_.Cast(out_.Load(TileOver(dtype, {}, positions), {.from = from}),
                     Promote(dtype, DType::kI32));
  }

  // Copies dense ids to `checked` in tiles, and walks only a tile that has one outside [0, limit).
  void CopyOrWalk(int checked, Index limit, Visit visit) {
    if (!is_dense()) return Walk(visit);
    const int buffer = out_.Bind(from_.buffer, Access::kIn);
    const auto [begin, end] = Span();
    const Index offset = out_.Size(from_.offset);
    out_.For(begin, end, kTileIds, {}, [&](const Piece& own, const Values&) {
      const tile::Value ids = Load(own);
      const tile::Value outside =
          out_.Map(kOr, {out_.Map(kLess, {ids, out_.Splat(ids, 0)}),
                         out_.Map(kLessEqual, {out_.Splat(ids, limit), ids})});
      out_.Store({checked, own.start, 0, 1}, out_.Cast(ids, DType::kI32));
      const tile::Value any = out_.Make<tile::op::Reduce>(TileOver(DType::kI32, {}, {}), kMax,
                                                          out_.Cast(outside, DType::kI32));
      out_.If(out_.Collapse(kMax, any), [&] {
        out_.ForEach(own.start, out_.Add(own.start, own.size),
                     [&](Index i) { visit(i, out_.Read(buffer, out_.Add(offset, i))); });
      });
      return Values{};
    });
  }

 private:
  std::pair<Index, Index> OwnSpan(Index extent) {
    const int64_t round = parts_ * kIdsPerLine;
    const Index share =
        out_.Mul(out_.Arith(kDiv, {out_.Add(extent, round - 1), round}), kIdsPerLine);
    const Index begin = out_.Mul(part_, share);
    return {begin, out_.Arith(kMin, {out_.Add(begin, share), extent})};
  }

  void Walk(size_t axis, Index position, Index offset, Visit visit) {
    if (axis == shape_.size()) {
      visit(position, out_.Read(out_.Bind(from_.buffer, Access::kIn), offset));
      return;
    }
    const Index extent = out_.Size(shape_[axis]);
    const Index stride = out_.Size(from_.strides[axis]);
    const auto [begin, end] =
        axis == 0 && parts_ > 1 ? OwnSpan(extent) : std::pair<Index, Index>(0, extent);
    out_.ForEach(begin, end, [&](Index i) {
      const Index inner_position = out_.Add(out_.Mul(position, extent), i);
      Walk(axis + 1, inner_position, out_.Add(offset, out_.Mul(i, stride)), visit);
    });
  }

  LaunchBuilder& out_;
  Shape shape_;
  Placement from_;
  int64_t parts_;
  Index part_;
};

// An IdStatus, as a kernel reads and writes it. In a table of them, each has a line to itself.
class StatusRecord {
 public:
  static BufferRef NewTable(LoweringContext& context, int64_t records) {
    return context.NewTemporary(DType::kI64,
                                (records - 1) * kPitch + sizeof(IdStatus) / sizeof(int64_t));
  }

  StatusRecord(LaunchBuilder& out, BufferRef table, Access access, Index record = 0)
      : out_(out), table_(out.Bind(table, access)), start_(out.Mul(record, kPitch)) {}

  Index position() { return out_.Read(table_, out_.Add(start_, kPosition)); }
  Index id() { return out_.Read(table_, out_.Add(start_, kId)); }
  void Clear() { Set(-1, 0); }
  void KeepFirst(Index bad_position, Index bad_id) {
    out_.If(out_.Less(position(), 0), [&] { Set(bad_position, bad_id); });
  }
  // From two tiles of one i64.
  void Store(tile::Value position, tile::Value id) {
    out_.Store({table_, out_.Add(start_, kPosition), 0, 0}, position);
    out_.Store({table_, out_.Add(start_, kId), 0, 0}, id);
  }

 private:
  static constexpr int64_t kPitch = Plan::kAlignment / sizeof(int64_t);
  static constexpr int64_t kPosition = offsetof(IdStatus, position) / sizeof(int64_t);
  static constexpr int64_t kId = offsetof(IdStatus, id) / sizeof(int64_t);

  void Set(Index position, Index id) {
    out_.Write(table_, out_.Add(start_, kPosition), position);
    out_.Write(table_, out_.Add(start_, kId), id);
  }

  LaunchBuilder& out_;
  int table_;
  Index start_;
};

// With `skims`, a target that can do so walks only the tiles that hold a bad id or an empty slot.
void CheckOneByOne(LaunchBuilder& out, IdWalker& ids, const primitive::CheckIds& op, int checked,
                   StatusRecord& status, bool skims) {
  const Index limit = out.Size(op.limit);
  status.Clear();
  const auto visit = [&](Index position, Index id) {
    // A bad id becomes an empty slot, so a device that runs on regardless stays inside its tensors.
    const Index in_range = out.Arith(kAnd, {out.Less(-1, id), out.Less(id, limit)});
    out.Write(checked, position, out.Arith(kSelect, {in_range, id, -1}));
    const Index bad = op.allow_empty ? out.Arith(kOr, {out.Less(id, -1), out.Less(limit, id)})
                      : op.keeps_last
                          ? out.Arith(kOr, {out.Less(id, -1), out.Less(out.Add(limit, -1), id)})
                          : out.Arith(kEqual, {in_range, 0});
    out.If(bad, [&] { status.KeepFirst(position, id); });
  };
  skims&& out.context().abilities().collapse_tiles ? ids.CopyOrWalk(checked, limit, visit)
                                                   : ids.Walk(visit);
}

// The check of dense ids of at most 32 bits, with no scalar access and no branch.
void CheckInTiles(LaunchBuilder& out, IdWalker& walker, const primitive::CheckIds& op, int checked,
                  StatusRecord& status) {
  const Index limit = out.Size(op.limit), none = Highest(DType::kI32);
  const Index lowest = op.allow_empty || op.keeps_last ? -1 : 0;
  const Index highest = op.allow_empty ? limit : out.Add(limit, -1);
  const tile::TileType single = TileOver(DType::kI32, {}, {});
  const auto less = [&](tile::Value a, tile::Value b) { return out.Map(kLess, {a, b}); };
  const auto [begin, end] = walker.Span();
  // The first bad id's position after `begin`, and that id.
  const auto step = [&](Piece own, const Values& first) {
    // It changes nothing, but a back end cannot prove so where a span is a product of sizes.
    own.size = out.Arith(kMax, {own.size, 1});
    const tile::Value ids = walker.Load(own);
    const auto number = [&](Index value) { return out.Splat(ids, value); };
    const tile::Value kept = out.Map(kSelect, {less(ids, number(limit)), ids, number(-1)});
    out.Store({checked, own.start, 0, 1}, out.Map(kMax, {kept, number(-1)}));

    const tile::Value is_bad =
        out.Map(kOr, {less(ids, number(lowest)), less(number(highest), ids)});
    const tile::Value positions =
        out.Make<tile::op::Iota>(out.type(ids), out.Arith(kSub, {own.start, begin}));
    const tile::Value position = out.Make<tile::op::Reduce>(
        single, kMin, out.Map(kSelect, {is_bad, positions, number(none)}));
    const tile::Value id = out.Make<tile::op::Reduce>(
        single, kAdd, out.Map(kSelect, {out.Map(kEqual, {positions, position}), ids, number(0)}));
    return Values{out.Map(kMin, {position, first[0]}),
                  out.Map(kSelect, {less(position, first[0]), id, first[1]})};
  };
  const Values start = {out.Make<tile::op::Splat>(single, none),
                        out.Make<tile::op::Splat>(single, Index(0))};
  const Values first = out.For(begin, end, kTileIds, start, step);
  const tile::Value after = out.Cast(first[0], DType::kI64);
  status.Store(
      out.Map(kSelect, {out.Map(kEqual, {after, out.Splat(after, none)}), out.Splat(after, -1),
                        out.Map(kAdd, {after, out.Splat(after, begin)})}),
      out.Cast(first[1], DType::kI64));
}

void EmitFirstBadId(LoweringContext& context, NodeId check, BufferRef by_part, int64_t parts) {
  LaunchBuilder out(context);
  const BufferRef table = StatusRecord::NewTable(context, 1);
  StatusRecord first(out, table, Access::kInOut);
  first.Clear();
  out.ForEach(0, parts, [&](Index part) {
    StatusRecord status(out, by_part, Access::kIn, part);
    const Index position = status.position();
    first.KeepFirst(position, status.id());
  });
  std::move(out).Submit("first_bad_id", Plan::IdCheck{check, table.index});
}

// Replaces all but the last of equal ids by -1. Only the entries of the table that the ids name are
// touched, so the time does not grow with `limit`.
void DropRepeats(LaunchBuilder& out, int ids, const Dim& count, const Dim& limit) {
  const int last = out.Bind(out.context().NewTemporary(DType::kI32, limit), Access::kInOut);
  const auto for_each_id = [&](IdWalker::Visit visit) {
    out.ForEach(0, out.Size(count), [&](Index position) {
      const Index id = out.Read(ids, position);
      out.If(out.Less(-1, id), [&] { visit(position, id); });
    });
  };
  for_each_id([&](Index position, Index id) { out.Write(last, id, position); });
  for_each_id([&](Index position, Index id) {
    out.If(out.Less(position, out.Read(last, id)), [&] { out.Write(ids, position, -1); });
  });
}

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

// A bad size counts as 0, so a device that runs on regardless stays inside its tensors.
void EmitSizeCheck(LoweringContext& context, NodeId check) {
  const Node& node = context.node(check);
  LaunchBuilder out(context);
  IdWalker sizes(out, node.operands[0]);
  const BufferRef statuses = StatusRecord::NewTable(context, 1);
  StatusRecord status(out, statuses, Access::kInOut);
  const int ends = out.Bind(context.Stored(check).buffer, Access::kInOut);
  const Index rows = out.Size(node.As<primitive::CheckIds>()->limit);
  status.Clear();
  out.Write(ends, 0, 0);
  sizes.Walk([&](Index group, Index size) {
    const Index begin = out.Read(ends, out.Arith(kMax, {out.Add(group, -1), 0}));
    const Index bad =
        out.Arith(kOr, {out.Less(size, 0), out.Less(out.Arith(kSub, {rows, begin}), size)});
    out.Write(ends, group, out.Add(begin, out.Arith(kSelect, {bad, 0, size})));
    out.If(bad, [&] { status.KeepFirst(group, size); });
  });
  std::move(out).Submit("check_sizes", Plan::IdCheck{check, statuses.index});
}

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

void EmitIdCheck(LoweringContext& context, NodeId check) {
  constexpr int64_t kLeastIdsForTiles = 64, kLeastIdsToSkim = 128, kMaxTileParts = 16;
  const Node& node = context.node(check);
  const NodeId source = node.operands[0];
  const auto& op = *node.As<primitive::CheckIds>();
  if (op.accumulates) return EmitSizeCheck(context, check);
  const bool may_repeat = op.keeps_last && node.shape[0] != 1;
  const int64_t count = TypicalCount(context, check);
  const bool in_tiles = !context.abilities().walk_ids && !may_repeat &&
                        count >= kLeastIdsForTiles && context.node(source).dtype != DType::kI64 &&
                        IsDense(context, source);
  // The parts' statuses are read one by one.
  const int64_t parts = may_repeat ? 1
                        : in_tiles ? std::clamp<int64_t>(count / kTileIds, 1, kMaxTileParts)
                                   : context.target().IdParts(count);
  LaunchBuilder out(context);
  IdWalker ids(out, source, parts);
  const BufferRef statuses = StatusRecord::NewTable(context, parts);
  StatusRecord status(out, statuses, in_tiles ? Access::kOut : Access::kInOut, ids.part());
  const int checked =
      out.Bind(context.Stored(check).buffer, may_repeat ? Access::kInOut : Access::kOut);
  in_tiles ? CheckInTiles(out, ids, op, checked, status)
           : CheckOneByOne(out, ids, op, checked, status, !may_repeat && count >= kLeastIdsToSkim);
  if (may_repeat) DropRepeats(out, checked, node.shape[0], op.limit);
  if (parts == 1) return std::move(out).Submit("check_ids", Plan::IdCheck{check, statuses.index});
  std::move(out).Submit("check_ids");
  EmitFirstBadId(context, check, statuses, parts);
}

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
