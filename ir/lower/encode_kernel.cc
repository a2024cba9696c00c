// Kernels that prepare the left operand of a quantized matmul.

#include <numeric>

#include "ir/lower/kernels.h"

namespace tilejit::ir {

// The elements are dense, and values of the format already, so this sees them as rows of any
// convenient width.
Placement EmitEncoding(LoweringContext& context, NodeId matmul) {
  constexpr int64_t kMaxWidth = 1024;
  const DType format = context.node(matmul).As<primitive::Matmul>()->quantization->format;
  const NodeId x = context.node(matmul).operands[0];
  Shape shape = context.node(x).shape;
  const int64_t depth = *shape.back().constant(), width = std::gcd(depth, kMaxWidth);
  const Dim rows = *ElementCount(shape).DivideExactly(width);
  shape.back() = depth / BlockValues(format);
  Placement codes{context.NewTemporary(DType::kU8, ElementCount(shape)), 0, DenseStrides(shape)};

  const RowSchedule schedule =
      context.target().Schedule(RowProblem{context.Typical(rows), width, context.kernel_count()});
  LaunchBuilder out(context);
  const tile::Piece own = out.Spread(rows, {schedule.rows});
  const auto locate = [&](BufferRef buffer, tile::Access access, int64_t pitch) {
    return tile::Address{out.Bind(buffer, access), out.Mul(own.start, pitch), pitch, 1};
  };
  const tile::Value elements =
      out.Make<tile::op::Load>(tile::TileOver(context.node(x).dtype, own, {0, width, width}),
                               locate(context.Stored(x).buffer, tile::Access::kIn, width));
  const tile::Address to = locate(codes.buffer, tile::Access::kOut, width / BlockValues(format));
  out.Store(to, out.Cast(elements, format));
  std::move(out).Submit("encode");
  return codes;
}

BufferRef EmitQuantizedRows(LoweringContext& context, NodeId x, const Dim& stride,
                            const Quantization& how, int64_t pitch) {
  constexpr int64_t kValuesPerTask = 8192;
  const auto [known, is_new] = context.quantized_rows().try_emplace({x, how.format, how.x_block});
  if (!is_new) return known->second;
  const Node& node = context.node(x);
  const int64_t depth = *node.shape.back().constant();
  const Dim rows = *ElementCount(node.shape).DivideExactly(depth);
  known->second = context.NewTemporary(DType::kU8, rows * pitch);

  LaunchBuilder out(context);
  const tile::Piece own = out.Spread(rows, {CeilDiv(kValuesPerTask, depth)});
  const Placement source = context.Stored(x);
  tile::Address from{out.Bind(source.buffer, tile::Access::kIn), out.Size(source.offset),
                     out.Size(stride), out.Size(source.strides.back())};
  out.Advance(from, own.start, from.row_stride);
  const tile::Value left =
      out.Load(TileOver(node.dtype, own, {0, depth, depth}, tile::Space::kLeft), {.from = from});
  out.StoreQuantized(
      {out.Bind(known->second, tile::Access::kOut), out.Mul(own.start, pitch), pitch, 1}, left,
      {how.format, how.x_block});
  std::move(out).Submit("quantize_x");
  return known->second;
}

}  // namespace tilejit::ir
