// Expands a quantized weight to floats, for a matrix unit that cannot read it. A task takes one
// group of K from some of the weight's rows. Tiles and the result have K along their rows, so a
// scale is one row of lanes, and the two halves of a byte differ only in where they are stored.

#include <cmath>
#include <limits>
#include <numeric>

#include "ir/formats/weight_format.h"
#include "ir/lower/kernels.h"

namespace tilejit::ir {
namespace {

// Tile IR has no operations on bits. Fields are cut out in f32, where all of them are exact.
class FieldDecoder {
 public:
  using Value = tile::Value;

  explicit FieldDecoder(tile::KernelBuilder& out) : out_(out) {}

  // The bits of a whole number from `low_bits` up, and those below.
  std::pair<Value, Value> Split(Value whole, int low_bits) {
    const float unit = std::ldexp(1.0f, low_bits);
    const Value high =
        out_.Map(ScalarOp::kRound, {Plus(Times(whole, 1 / unit), 0.5f / unit - 0.5f)});
    return {high, out_.Map(ScalarOp::kAdd, {whole, Times(high, -unit)})};
  }

  Value Code(const WeightFormat& format, Value bits) {
    switch (format.code) {
      case WeightFormat::Code::kInt8:
        return out_.Map(ScalarOp::kAdd, {bits, Times(Split(bits, 7).first, -256)});
      case WeightFormat::Code::kUint4:
        return Plus(bits, static_cast<float>(-format.zero));
      case WeightFormat::Code::kE2M1:
        return SmallFloat(bits, {.exponent_bits = 2, .fraction_bits = 1});
      case WeightFormat::Code::kE4M3:
        break;
    }
    return SmallFloat(bits, {.exponent_bits = 4, .fraction_bits = 3, .first_nan = 0x7F});
  }

  Value Half(Value low, Value high) {
    return SmallFloat(
        out_.Map(ScalarOp::kAdd, {low, Times(high, 256)}),
        {.exponent_bits = 5, .fraction_bits = 10, .infinity = 0x7C00, .first_nan = 0x7C01});
  }

  Value PowerOfTwo(Value exponent) {
    return Below(exponent, 1, out_.Splat(exponent, 0x1p-127f), WithBits(exponent, 0));
  }

 private:
  struct Encoding {
    int exponent_bits;
    int fraction_bits;
    float infinity = 0;  // Codes without the sign. 0 if there is none.
    float first_nan = 0;
  };

  Value Times(Value x, float y) { return out_.Map(ScalarOp::kMul, {x, out_.Splat(x, y)}); }
  Value Plus(Value x, float y) { return out_.Map(ScalarOp::kAdd, {x, out_.Splat(x, y)}); }

  Value Below(Value x, float limit, Value then, Value otherwise) {
    const Value is_below = out_.Map(ScalarOp::kLess, {x, out_.Splat(x, limit)});
    return out_.Map(ScalarOp::kSelect, {is_below, then, otherwise});
  }

  // The f32 whose exponent, and so many leading bits of whose fraction, spell this number.
  Value WithBits(Value number, int fraction_bits) {
    const Value bits = out_.Cast(Times(number, std::ldexp(1.0f, 23 - fraction_bits)), DType::kI32);
    return out_.Cast(bits, DType::kF32, ScalarOp::kBitcast);
  }

  Value SmallFloat(Value bits, const Encoding& encoding) {
    using Limits = std::numeric_limits<float>;
    const int fraction = encoding.fraction_bits, bias = (1 << (encoding.exponent_bits - 1)) - 1;
    const float first_normal = std::ldexp(1.0f, fraction);
    const auto [sign, code] = Split(bits, encoding.exponent_bits + fraction);
    const Value subnormal = Times(code, std::ldexp(1.0f, 1 - bias - fraction));
    const Value normal =
        WithBits(Plus(code, static_cast<float>(127 - bias) * first_normal), fraction);
    Value size = Below(code, first_normal, subnormal, normal);
    for (const auto& [first, special] : {std::pair(encoding.infinity, Limits::infinity()),
                                         {encoding.first_nan, Limits::quiet_NaN()}}) {
      if (first > 0) size = Below(code, first, size, out_.Splat(size, special));
    }
    return out_.Map(ScalarOp::kMul, {size, Plus(Times(sign, -2), 1)});
  }

  tile::KernelBuilder& out_;
};

class DecodeKernel {
 public:
  using Index = tile::Index;
  using Value = tile::Value;

  DecodeKernel(LoweringContext& context, const Node& matmul)
      : context_(context),
        operands_(matmul),
        quantization_(*matmul.As<primitive::Matmul>()->quantization),
        format_(*FindWeightFormat(quantization_.format)),
        out_(context),
        fields_(out_) {}

  Placement Emit() && {
    const Node& left = context_.node(operands_.x);
    const Shape& stored = context_.node(operands_.w).shape;
    const Dim width = stored.end()[-2], depth = left.shape.back();
    const Dim experts = operands_.offsets ? stored[0] : 1;
    result_ = {context_.NewTemporary(left.dtype, experts * depth * width), 0, {1, width}};
    if (operands_.offsets) result_.strides.insert(result_.strides.begin(), depth * width);

    expert_ = out_.Spread(experts, {1}).start;
    // Rows that share their scales are not mixed with others.
    const int64_t sharing = quantization_.scale_rows > 1 ? quantization_.scale_rows : kRowsPerTask;
    cols_ = out_.Spread(width, {std::gcd(sharing, kRowsPerTask)});
    first_ = out_.Spread(depth, {kGroupValues}).start;
    if (operands_.offsets) {
      out_.If(HasRows(context_.Stored(*operands_.offsets)), [&] { DecodeGroup(); });
    } else {
      DecodeGroup();
    }
    std::move(out_).Submit("decode");
    return result_;
  }

 private:
  static constexpr int64_t kRowsPerTask = 128;

  Index HasRows(const Placement& offsets) {
    const int buffer = out_.Bind(offsets.buffer, tile::Access::kIn);
    const Index entry = out_.Add(out_.Size(offsets.offset), expert_);
    const Index begin = out_.Read(buffer, entry);
    return out_.Less(begin, out_.Read(buffer, out_.Add(entry, 1)));
  }

  // Of element `along` of a row of the task's matrix. The tile's rows follow it at `step`.
  tile::Address Locate(const Placement& matrix, tile::Access access, Index row, Index along,
                       int64_t step = 1) {
    const Index row_stride = out_.Size(matrix.strides.end()[-2]);
    const Index stride = out_.Size(matrix.strides.back());
    Index offset = out_.Add(out_.Size(matrix.offset), out_.Mul(row, row_stride));
    offset = out_.Add(offset, out_.Mul(along, stride));
    if (operands_.offsets)
      offset = out_.Add(offset, out_.Mul(expert_, out_.Size(matrix.strides[0])));
    tile::Address address{out_.Bind(matrix.buffer, access), offset, out_.Mul(stride, step),
                          row_stride};
    if (out_.kernel().buffers[address.buffer].sliced) address.slice = expert_;
    return address;
  }

  Value LoadAsFloats(NodeId node, Index row, Index along, int64_t count, const tile::Piece& cols) {
    const tile::TileType type = tile::TileOver(context_.node(node).dtype, {0, count, count}, cols);
    const tile::Address from = Locate(context_.Stored(node), tile::Access::kIn, row, along);
    return out_.Cast(out_.Make<tile::op::Load>(type, from), DType::kF32);
  }

  Value Bytes(Index first, int64_t count) {
    return LoadAsFloats(operands_.w, cols_.start, first, count, cols_);
  }

  std::optional<Value> Scales(Index block) {
    if (format_.scale == WeightFormat::Scale::kE8M0) return fields_.PowerOfTwo(Bytes(block, 1));
    if (format_.scale == WeightFormat::Scale::kF16) {
      const Value low = Bytes(block, 1);
      return fields_.Half(low, Bytes(out_.Add(block, 1), 1));
    }
    if (!operands_.scales) return std::nullopt;
    const Index row = out_.Arith(ScalarOp::kDiv, {cols_.start, quantization_.scale_rows});
    const Index along = out_.Arith(ScalarOp::kDiv, {first_, quantization_.scale_depth});
    const Value scales = LoadAsFloats(*operands_.scales, row, along, 1,
                                      quantization_.scale_rows == 1 ? cols_ : tile::Piece{});
    return IsFloat(context_.node(*operands_.scales).dtype) ? scales : fields_.PowerOfTwo(scales);
  }

  void DecodeGroup() {
    const Index blocks = out_.Arith(ScalarOp::kDiv, {first_, BlockValues(format_.dtype)});
    const Index block = out_.Mul(blocks, ByteSize(format_.dtype));
    const std::optional<Value> scales = Scales(block);
    const auto store = [&](Value bits, int64_t place) {
      Value values = fields_.Code(format_, bits);
      if (scales) values = out_.Map(ScalarOp::kMul, {values, *scales});
      const tile::Address to = Locate(result_, tile::Access::kOut, cols_.start,
                                      out_.Add(first_, place), format_.nibble_span == 1 ? 2 : 1);
      out_.Store(to, out_.Cast(values, out_.kernel().buffers[to.buffer].dtype));
    };
    const Index codes = out_.Add(block, format_.codes_at);
    if (format_.nibble_span == 0) return store(Bytes(codes, kGroupValues), 0);
    const auto [high, low] = fields_.Split(Bytes(codes, kGroupValues / 2), 4);
    store(low, 0);
    store(high, format_.nibble_span);
  }

  LoweringContext& context_;
  const MatmulOperands operands_;
  const primitive::Matmul::Quantization quantization_;
  const WeightFormat& format_;
  LaunchBuilder out_;
  FieldDecoder fields_;
  Placement result_;
  Index expert_;
  tile::Piece cols_;  // Of the matmul, so rows of the weight.
  Index first_;       // Along K.
};

}  // namespace

Placement EmitDecoding(LoweringContext& context, NodeId matmul) {
  return DecodeKernel(context, context.node(matmul)).Emit();
}

}  // namespace tilejit::ir
