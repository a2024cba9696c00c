// Decodes quantized bytes to floats in memory. A task takes whole blocks of some rows of one
// matrix.

#include "ir/formats/weight_format.h"
#include "ir/lower/kernels.h"

namespace tilejit::ir {
namespace {

class DequantizeKernel {
 public:
  using Index = tile::Index;

  DequantizeKernel(LoweringContext& context, const FusionGroup& group)
      : context_(context),
        group_(group),
        node_(context.node(group.nodes[0])),
        quantization_(node_.As<primitive::Dequantize>()->quantization),
        operands_(node_),
        out_(context) {}

  void Emit() && {
    const Shape& shape = node_.shape;
    const Dim rows = shape.size() > 1 ? shape.end()[-2] : 1;
    const int64_t width = *shape.back().constant();
    const RowSchedule schedule = context_.target().Schedule(
        RowProblem{context_.Typical(rows), TileWidth(width, kWidestTile), context_.kernel_count()});
    for (int axis = 0; axis + 2 < std::ssize(shape); ++axis) {
      outer_.push_back(out_.Spread(shape[axis], {1}).start);
    }
    rows_ = out_.Spread(rows, {schedule.rows});
    cols_ = out_.Spread(width, {TileWidth(width, std::min(schedule.cols, kWidestTile))});
    if (operands_.offsets) {
      out_.If(HasRows(context_.Stored(*operands_.offsets)), [&] { EmitTile(); });
    } else {
      EmitTile();
    }
    std::move(out_).Submit("dequantize");
  }

 private:
  // A decoder that gathers bytes needs a table of places for each column, which taller tiles share.
  static constexpr int64_t kWidestTile = kMaxBlockValues;

  // The most whole blocks that divide the row and fit the limit; or else one.
  int64_t TileWidth(int64_t width, int64_t limit) const {
    const int64_t unit = FormatOf(quantization_.format).unit_values();
    int64_t step = std::max(limit / unit, int64_t{1}) * unit;
    while (width % step != 0) step -= unit;
    return step;
  }

  Index HasRows(const Placement& offsets) {
    const int buffer = out_.Bind(offsets.buffer, tile::Access::kIn);
    const Index entry = out_.Add(out_.Size(offsets.offset), outer_[0]);
    const Index begin = out_.Read(buffer, entry);
    return out_.Less(begin, out_.Read(buffer, out_.Add(entry, 1)));
  }

  // The address of element (row, col) of the task's matrix.
  tile::Address Locate(const Placement& tensor, tile::Access access, Index row, Index col) {
    const Shape& strides = tensor.strides;
    tile::Address address{out_.Bind(tensor.buffer, access), out_.Size(tensor.offset),
                          strides.size() > 1 ? out_.Size(strides.end()[-2]) : 0,
                          out_.Size(strides.back())};
    for (size_t axis = 0; axis < outer_.size(); ++axis) {
      out_.Advance(address, outer_[axis], out_.Size(strides[axis]));
    }
    out_.Advance(address, row, address.row_stride);
    out_.Advance(address, col, address.col_stride);
    if (out_.kernel().buffers[address.buffer].sliced) address.slice = outer_[0];
    return address;
  }

  void EmitTile() {
    const auto matrix = [&](NodeId id, Index row = 0, Index col = 0) {
      return Locate(context_.Stored(id), tile::Access::kIn, row, col);
    };
    const DType format = quantization_.format;
    const Index blocks = out_.Arith(ScalarOp::kDiv, {cols_.start, BlockValues(format)});
    tile::op::Load load{
        .from = matrix(operands_.w, rows_.start, out_.Mul(blocks, ByteSize(format))),
        .format = format};
    if (operands_.scales) {
      load.scales = {matrix(*operands_.scales),
                     quantization_.scale_type,
                     quantization_.scale_rows,
                     quantization_.scale_depth,
                     rows_.start,
                     cols_.start};
      if (operands_.zeros) load.scales->zeros = matrix(*operands_.zeros);
    }
    const tile::Value values = out_.Load(TileOver(DType::kF32, rows_, cols_), load);
    for (const FusionGroup::Store& store : group_.stores) {
      const tile::Address to =
          Locate(context_.Destination(store), tile::Access::kOut, rows_.start, cols_.start);
      out_.Store(to, out_.Cast(values, out_.kernel().buffers[to.buffer].dtype));
    }
  }

  LoweringContext& context_;
  const FusionGroup& group_;
  const Node& node_;
  const Quantization& quantization_;
  const WeightOperands operands_;
  LaunchBuilder out_;
  std::vector<Index> outer_;  // The task's place on each axis before the rows.
  tile::Piece rows_;
  tile::Piece cols_;
};

}  // namespace

void EmitDequantizeKernel(LoweringContext& context, const FusionGroup& group) {
  DequantizeKernel(context, group).Emit();
}

}  // namespace tilejit::ir
