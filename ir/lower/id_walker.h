#pragma once

#include <utility>
#include <vector>

#include "ir/lower/kernels.h"

// There are a few ids for each token, so one task walks a short list. A long one is cut into parts,
// if the target asks for it.
namespace tilejit::ir {

inline constexpr int64_t kTileIds = 1024;

inline int64_t TypicalCount(const LoweringContext& context, NodeId ids) {
  return context.Typical(ElementCount(context.node(ids).shape));
}

inline bool IsDense(const LoweringContext& context, NodeId ids) {
  return context.views()[ids].strides == DenseStrides(context.node(ids).shape);
}

// Calls `visit(position, id)` for each element of an integer node, in row-major order. With several
// `parts`, the kernel gets a task for each, and a task walks its own: whole lines of positions.
class IdWalker {
 public:
  using Access = tile::Access;
  using Index = tile::Index;
  using Piece = tile::Piece;
  using Values = std::vector<tile::Value>;
  using enum ScalarOp;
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
    return out_.Cast(out_.Load(tile::TileOver(dtype, {}, positions), {.from = from}),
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
      const tile::Value any = out_.Make<tile::op::Reduce>(tile::TileOver(DType::kI32, {}, {}), kMax,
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

}  // namespace tilejit::ir
