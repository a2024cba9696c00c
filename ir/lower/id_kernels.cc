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

int64_t TypicalCount(const LoweringContext& context, NodeId ids) {
  return context.Typical(ElementCount(context.node(ids).shape));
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

  // Copies dense ids to `checked` in tiles, and walks only a tile that has one outside [0, limit).
  void CopyOrWalk(int checked, Index limit, Visit visit) {
    constexpr int64_t kTileIds = 1024;
    if (from_.strides != Shape{1}) return Walk(visit);
    const int buffer = out_.Bind(from_.buffer, Access::kIn);
    const DType dtype = out_.kernel().buffers[buffer].dtype;
    const Index count = out_.Size(shape_[0]), offset = out_.Size(from_.offset);
    const auto [begin, end] = parts_ > 1 ? OwnSpan(count) : std::pair<Index, Index>(0, count);
    out_.For(begin, end, kTileIds, {}, [&](const Piece& own, const Values&) {
      const tile::Address from{buffer, out_.Add(offset, own.start), 0, 1};
      const tile::Value ids = out_.Cast(out_.Load(TileOver(dtype, {}, own), {.from = from}),
                                        Promote(dtype, DType::kI32));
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
  const Node& node = context.node(check);
  const auto& op = *node.As<primitive::CheckIds>();
  if (op.accumulates) return EmitSizeCheck(context, check);
  const bool may_repeat = op.keeps_last && node.shape[0] != 1;
  const int64_t parts = may_repeat ? 1 : context.target().IdParts(TypicalCount(context, check));
  LaunchBuilder out(context);
  IdWalker ids(out, node.operands[0], parts);
  const BufferRef statuses = StatusRecord::NewTable(context, parts);
  StatusRecord status(out, statuses, Access::kInOut, ids.part());
  const int checked =
      out.Bind(context.Stored(check).buffer, may_repeat ? Access::kInOut : Access::kOut);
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
  constexpr int64_t kLeastIdsForTiles = 128;
  const bool in_tiles = context.abilities().collapse_tiles && !may_repeat &&
                        TypicalCount(context, check) >= kLeastIdsForTiles;
  in_tiles ? ids.CopyOrWalk(checked, limit, visit) : ids.Walk(visit);
  if (may_repeat) DropRepeats(out, checked, node.shape[0], op.limit);
  if (parts == 1) return std::move(out).Submit("check_ids", Plan::IdCheck{check, statuses.index});
  std::move(out).Submit("check_ids");
  EmitFirstBadId(context, check, statuses, parts);
}

void EmitCountingSort(LoweringContext& context, NodeId group_by) {
  const Node& node = context.node(group_by);
  if (node.As<primitive::GroupBy>()->is_in_order) return EmitGroupsInOrder(context, group_by);
  const int64_t count = TypicalCount(context, node.operands[0]);
  const int64_t parts = context.target().IdParts(count);
  // Every part walks all the groups, so parts gain nothing if those outnumber the ids.
  if (parts == 1 || node.As<primitive::GroupBy>()->groups > count) {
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
