// A scatter is two launches: a copy of x, which is left out where x is there already, and a copy of
// each row to its id.

#include <algorithm>
#include <numeric>

#include "ir/lower/kernels.h"

namespace tilejit::ir {
namespace {

using tile::Access;
using tile::Index;
using tile::Piece;

struct CopyAxis {
  Dim extent = 1;
  Dim from_stride = 0;
  Dim to_stride = 0;
};

// The axes of a copy but `skipped`, merged where both sides allow it. There are at least two.
std::vector<CopyAxis> MergedAxes(const Shape& shape, const Placement& from, const Placement& to,
                                 int skipped = -1) {
  // An axis along which both sides are adjacent goes last, as in two transposed matrices.
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(
      order, [&](int axis) { return from.strides[axis] != 1 || to.strides[axis] != 1; });
  std::vector<CopyAxis> axes;
  for (const int axis : order) {
    if (axis == skipped || shape[axis] == 1) continue;
    CopyAxis next{shape[axis], from.strides[axis], to.strides[axis]};
    if (!axes.empty() && axes.back().from_stride == next.from_stride * next.extent &&
        axes.back().to_stride == next.to_stride * next.extent) {
      next.extent = next.extent * axes.back().extent;
      axes.pop_back();
    }
    axes.push_back(std::move(next));
  }
  while (axes.size() < 2) axes.emplace(axes.begin());
  return axes;
}

// Gives each task one tile of the last two axes, to copy at any number of offsets.
class TileCopier {
 public:
  // `repeats` is how many offsets there are in all.
  TileCopier(LaunchBuilder& out, const std::vector<CopyAxis>& axes, const Placement& from,
             const Placement& to, const Dim& repeats = 1)
      : out_(out),
        from_{out.Bind(from.buffer, Access::kIn), out.Size(from.offset),
              out.Size(axes.end()[-2].from_stride), out.Size(axes.back().from_stride)},
        to_{out.Bind(to.buffer, Access::kOut), out.Size(to.offset),
            out.Size(axes.end()[-2].to_stride), out.Size(axes.back().to_stride)} {
    const LoweringContext& context = out.context();
    const CopyAxis &rows = axes.end()[-2], &cols = axes.back();
    const RowSchedule schedule =
        context.target().Schedule(RowProblem{context.Typical(rows.extent * repeats),
                                             context.Typical(cols.extent), context.kernel_count()});
    for (size_t i = 0; i + 2 < axes.size(); ++i) Spread(axes[i], 1);
    rows_ = Spread(rows, schedule.rows);
    cols_ = Spread(cols, schedule.cols);
    repeats_per_task_ = std::max<int64_t>(schedule.rows / rows_.box, 1);
  }

  int64_t repeats_per_task() const { return repeats_per_task_; }

  void Copy(Index from_offset = 0, Index to_offset = 0) {
    tile::Address from = from_, to = to_;
    from.offset = out_.Add(from.offset, from_offset);
    to.offset = out_.Add(to.offset, to_offset);
    const auto type_of = [&](const tile::Address& side) {
      return out_.kernel().buffers[side.buffer].dtype;
    };
    const tile::Value tile = out_.Load(TileOver(type_of(from), rows_, cols_), {.from = from});
    out_.Store(to, out_.Cast(tile, type_of(to)));
  }

 private:
  Piece Spread(const CopyAxis& axis, int64_t step) {
    const Piece own = out_.Spread(axis.extent, {step});
    out_.Advance(from_, own.start, out_.Size(axis.from_stride));
    out_.Advance(to_, own.start, out_.Size(axis.to_stride));
    return own;
  }

  LaunchBuilder& out_;
  tile::Address from_;
  tile::Address to_;
  Piece rows_;
  Piece cols_;
  int64_t repeats_per_task_;
};

void EmitCopyOfX(LoweringContext& context, NodeId scatter) {
  const Node& node = context.node(scatter);
  const Placement from = context.Stored(node.operands[0]), to = context.Stored(scatter);
  if (from.buffer == to.buffer) return;
  std::optional<Alias> alias;
  const Node& source = context.node(Unreshaped(context.graph(), node.operands[0]));
  if (source.As<primitive::Input>() && to.buffer.kind == BufferRef::kOutput) {
    alias = {to.buffer.index, from.buffer.index};
  }
  LaunchBuilder out(context);
  TileCopier(out, MergedAxes(node.shape, from, to), from, to).Copy();
  std::move(out).Submit("copy", std::nullopt, alias);
}

void EmitCopyOfRows(LoweringContext& context, NodeId scatter) {
  const Node& node = context.node(scatter);
  const int axis = node.As<primitive::Scatter>()->axis;
  const NodeId ids = node.operands[1], rows = node.operands[2];
  if (ElementCount(context.node(rows).shape) == 0) return;
  const Dim& count = context.node(ids).shape[0];
  const Placement from = context.Stored(rows), to = context.Stored(scatter);
  LaunchBuilder out(context);
  const int checked = out.Bind(context.Stored(ids).buffer, Access::kIn);
  TileCopier copier(out, MergedAxes(node.shape, from, to, axis), from, to, count);
  const Piece own = out.Spread(count, {copier.repeats_per_task()});
  out.ForEach(own.start, out.Add(own.start, own.size), [&](Index position) {
    const Index id = out.Read(checked, position);
    out.If(out.Less(-1, id), [&] {
      const Index source = out.Mul(position, out.Size(from.strides[axis]));
      copier.Copy(source, out.Mul(id, out.Size(to.strides[axis])));
    });
  });
  std::move(out).Submit("scatter");
}

}  // namespace

void EmitScatter(LoweringContext& context, NodeId scatter) {
  EmitCopyOfX(context, scatter);
  EmitCopyOfRows(context, scatter);
}

}  // namespace tilejit::ir
