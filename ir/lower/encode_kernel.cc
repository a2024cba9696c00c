// Narrows the elements of an MX matmul's left operand to their codes. They are dense, and values
// of the format already, so this sees them as rows of any convenient width.

#include <numeric>

#include "ir/lower/kernels.h"

namespace tilejit::ir {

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

}  // namespace tilejit::ir
