// Kernels that check ids and the sizes of groups.

#include <algorithm>
#include <cstddef>

#include "ir/lower/id_walker.h"

namespace tilejit::ir {
namespace {

using tile::Access;
using tile::Index;
using tile::Piece;
using tile::TileOver;
using Values = std::vector<tile::Value>;
using enum ScalarOp;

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
  if (skims && out.context().abilities().collapse_tiles)
    return ids.CopyOrWalk(checked, limit, visit);
  ids.Walk(visit);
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

}  // namespace tilejit::ir
