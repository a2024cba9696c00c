#include <array>
#include <cstddef>

#include "ir/lower/kernels.h"

// Kernels that walk ids one by one, as a single task. There are a few per token, and order matters.
namespace tilejit::ir {
namespace {

using tile::Access;
using tile::Index;
using tile::Piece;
using Values = std::vector<tile::Value>;
using enum ScalarOp;

// Calls `visit(position, id)` for each element of an integer node, in row-major order.
class IdWalker {
 public:
  using Visit = absl::FunctionRef<void(Index position, Index id)>;

  IdWalker(LaunchBuilder& out, NodeId ids)
      : out_(out), shape_(out.context().node(ids).shape), from_(out.context().Stored(ids)) {
    if (from_.strides != DenseStrides(shape_)) return;
    shape_ = {ElementCount(shape_)};
    from_.strides = {1};
  }

  void Walk(Visit visit) { Walk(0, 0, out_.Size(from_.offset), visit); }

 private:
  void Walk(size_t axis, Index position, Index offset, Visit visit) {
    if (axis == shape_.size()) {
      visit(position, out_.Read(out_.Bind(from_.buffer, Access::kIn), offset));
      return;
    }
    const Index extent = out_.Size(shape_[axis]);
    const Index stride = out_.Size(from_.strides[axis]);
    out_.ForEach(0, extent, [&](Index i) {
      const Index inner_position = out_.Add(out_.Mul(position, extent), i);
      Walk(axis + 1, inner_position, out_.Add(offset, out_.Mul(i, stride)), visit);
    });
  }

  LaunchBuilder& out_;
  Shape shape_;
  Placement from_;
};

}  // namespace

void EmitIdCheck(LoweringContext& context, NodeId check) {
  constexpr int64_t kPosition = offsetof(IdStatus, position) / sizeof(int64_t);
  constexpr int64_t kId = offsetof(IdStatus, id) / sizeof(int64_t);
  const Node& node = context.node(check);
  const auto& op = *node.As<primitive::CheckIds>();
  LaunchBuilder out(context);
  const BufferRef status_buffer =
      context.NewTemporary(DType::kI64, sizeof(IdStatus) / sizeof(int64_t));
  const int status = out.Bind(status_buffer, Access::kInOut);
  const int checked = out.Bind(context.Stored(check).buffer, Access::kOut);
  const Index limit = out.Size(op.limit);

  out.Write(status, kPosition, -1);
  out.Write(status, kId, 0);
  IdWalker(out, node.operands[0]).Walk([&](Index position, Index id) {
    // A bad id becomes an empty slot, so a device that runs on regardless stays inside its tensors.
    const Index in_range = out.Arith(kAnd, {out.Less(-1, id), out.Less(id, limit)});
    out.Write(checked, position, out.Arith(kSelect, {in_range, id, -1}));
    const Index bad = op.allow_empty ? out.Arith(kOr, {out.Less(id, -1), out.Less(limit, id)})
                                     : out.Arith(kEqual, {in_range, 0});
    out.If(bad, [&] {
      out.If(out.Less(out.Read(status, kPosition), 0), [&] {
        out.Write(status, kPosition, position);
        out.Write(status, kId, id);
      });
    });
  });
  std::move(out).Submit("check_ids", Plan::IdCheck{check, status_buffer.index});
}

void EmitCountingSort(LoweringContext& context, NodeId group_by) {
  const Node& node = context.node(group_by);
  const primitive::GroupBy& op = *node.As<primitive::GroupBy>();
  LaunchBuilder out(context);
  const int sorted = out.Bind(context.Stored(group_by).buffer, Access::kInOut);
  const Dim count = ElementCount(context.node(node.operands[0]).shape);
  const Index rows = out.Size(count);
  const Index places = op.groups + 1;
  const Index tokens = out.Size(count + op.groups + 1);
  const Index groups = out.Size(count * 2 + op.groups + 1);
  const auto describe_row = [&](Index row, Index token, Index group) {
    out.Write(sorted, out.Add(tokens, row), token);
    out.Write(sorted, out.Add(groups, row), group);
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
    out.Write(sorted, out.Add(places, slot), -1);
    out.If(out.Less(-1, id), [&] {
      const Index row = take_row(id);
      out.Write(sorted, out.Add(places, slot), row);
      describe_row(row, out.Arith(kDiv, {slot, op.slots_per_token}), id);
    });
  });
  out.ForEach(used, rows, [&](Index row) { describe_row(row, -1, -1); });
  std::move(out).Submit("sort_by_expert");
}

BufferRef EmitWorkTable(LoweringContext& context, NodeId offsets, const GridAxis& axis) {
  const auto [known, is_new] = context.work_tables().try_emplace({offsets, axis.step});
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
