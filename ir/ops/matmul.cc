#include "ir/formats/weight_format.h"
#include "ir/graph/microscaling.h"
#include "ir/ops/families.h"

namespace tilejit::ir {
namespace {

// A matmul with its weight as [.., N, K] or [E, N, K], whichever way the op spells it.
class MatmulExpansion {
 public:
  // `batch` is the result's shape without its last size.
  MatmulExpansion(Expansion& call, Tensor x, Tensor w, Shape batch)
      : call_(call), x_(x), w_(w), batch_(std::move(batch)) {
    if (call.Has("groups")) groups_ = call.groups("groups");
  }

  absl::StatusOr<Tensor> Expand(absl::string_view other_op) {
    TJ_RETURN_IF_ERROR(CheckShapes(other_op));
    TJ_RETURN_IF_ERROR(ChooseQuantization());
    if (call_.Has("x_block")) TJ_RETURN_IF_ERROR(ChooseActivationBlock());
    if (call_.Has("mx") && call_.flag("mx")) TJ_RETURN_IF_ERROR(ChooseMx());
    DType dtype = quantization_ ? x_.FloatType() : Promote(x_.dtype, w_.dtype);
    if (dtype == DType::kBool || x_.dtype == DType::kI64 || w_.dtype == DType::kI64) {
      return BadInput("matmuls take floats, i8, i16 and i32; cast the operands");
    }
    if (dtype == DType::kI8) dtype = DType::kI32;
    Tensor y{Multiply(dtype), dtype};
    if (groups_) call_.orders().Align(y.held, 0, groups_->order);

    if (call_.Has("x_scale")) {
      TJ_ASSIGN_OR_RETURN(const Tensor scale, PerRow("x_scale"));
      y = {y.AsFloat() * scale.AsFloat(), DType::kF32};
    }
    if (call_.Has("w_scale") && !block_scales_) {
      TJ_ASSIGN_OR_RETURN(const Tensor scale, PerColumn("w_scale"));
      y = {y.AsFloat() * scale.AsFloat(), DType::kF32};
    }
    if (call_.Has("tensor_scale")) {
      TJ_ASSIGN_OR_RETURN(const Tensor scale, PerMatrix("tensor_scale"));
      y = {y.AsFloat() * scale.AsFloat(), DType::kF32};
    }
    if (call_.Has("bias")) {
      TJ_ASSIGN_OR_RETURN(const Tensor bias, PerColumn("bias"));
      dtype = ResultType({y, bias});
      y = {y.For(dtype) + bias.For(dtype), dtype};
    }
    if (groups_ && groups_->has_empty_slots) {
      const Expr empty = Less(groups_->expert, groups_->expert.Number(0.0));
      y.held = Select(empty, y.held.Number(0.0), y.held);
    }
    return y;
  }

 private:
  Dim columns() const { return w_.shape()[w_.rank() - 2]; }
  Dim depth() const { return w_.shape().back(); }
  Shape ResultWithWidth(const Dim& width) const {
    Shape shape = batch_;
    shape.push_back(width);
    return shape;
  }

  absl::Status CheckShapes(absl::string_view other_op) {
    if (!call_.Equal(x_.held.width(), depth())) {
      return BadInput("the left operand's rows hold ", call_.Text(x_.held.width()),
                      " values, but the right operand expects ", call_.Text(depth()),
                      x_.held.width() == columns()
                          ? absl::StrCat("; it looks transposed, so use ", other_op)
                          : "; make the two sizes equal");
    }
    if (!groups_) return absl::OkStatus();
    if (!call_.Equal(w_.shape()[0], groups_->experts)) {
      return BadInput("the weight holds ", call_.Text(w_.shape()[0]), " experts; ",
                      groups_->sizes ? "give grouping a size for each"
                                     : "pass that count to dispatch as experts=");
    }
    if (groups_->sizes && x_.rank() != 2) return BadInput("the left operand must have rank 2");
    TJ_ASSIGN_OR_RETURN(groups_, GroupsOver(call_, *groups_, x_.shape()[0]));
    const Dim rows = groups_->expert.shape()[0];
    if (x_.rank() != 2 || !call_.Equal(x_.shape()[0], rows)) {
      return BadInput("the left operand must have the ", call_.Text(rows),
                      " rows that dispatch gave, in rank 2");
    }
    return absl::OkStatus();
  }

  // Whether an i8 weight that meets floats can be read as a quantized type, and so be packed.
  bool ReadsAsFormat() const {
    return IsFloat(x_.dtype) && depth().constant().value_or(1) % kActivationGroup == 0 &&
           call_.builder().view(w_.held.id()).strides.back() == 1;
  }

  absl::Status ChooseQuantization() {
    const bool quantizes = call_.Has("quantize_x") && call_.flag("quantize_x");
    const bool asked = quantizes || call_.Has("block") || call_.Has("w_zero");
    if (w_.dtype == DType::kI8 && (asked ? IsFloat(x_.dtype) : ReadsAsFormat())) {
      if (call_.builder().view(w_.held.id()).strides.back() != 1) w_.held = Copy(w_.held);
    } else if (!IsQuantized(w_.dtype)) {
      if (!asked) return absl::OkStatus();
      return BadInput("'block', 'w_zero' and 'quantize_x' are for floats times a weight of i8 or ",
                      "of a quantized type; for W8A8, pass the results of quantize(x) as x and ",
                      "x_scale");
    }
    TJ_ASSIGN_OR_RETURN(depth_, QuantizedDepth(call_, w_));
    const WeightFormat& format = FormatOf(w_.dtype);
    if (quantizes && !format.has_integer_codes()) {
      return BadInput("'quantize_x' needs a weight with integer codes; leave it out");
    }
    quantization_ = {.format = w_.dtype, .x_block = quantizes ? kActivationGroup : 0};
    if (quantizes) left_ = primitive::Matmul::Left::kQuantized;
    if (!call_.Has("block") && !call_.Has("w_zero")) return absl::OkStatus();
    if (!format.has_separate_scales()) {
      return BadInput(Name(w_.dtype), " holds its own scales; leave out 'block' and 'w_zero'");
    }
    if (!call_.Has("block")) {
      return BadInput("'w_zero' needs 'block'; for a zero point in each row, pass block=[1, ",
                      depth_, "]");
    }
    TJ_RETURN_IF_ERROR(ChooseBlockScales());
    return call_.Has("w_zero") ? ChooseZeroPoints() : absl::OkStatus();
  }

  absl::Status ChooseBlockScales() {
    const Shape block = call_.list("block");
    const auto side = [&](int axis) { return block[axis].constant().value_or(0); };
    if (block.size() != 2 || side(0) < 1 || side(1) < 1 || side(1) % kLeastScaleGroup != 0) {
      return BadInput("'block' must be [rows, values], with a multiple of ", kLeastScaleGroup,
                      " values, as in block=[1, 128]");
    }
    if (!call_.Has("w_scale")) return BadInput("'block' describes 'w_scale'; pass that too");
    const Tensor scales = call_.tensor("w_scale");
    Shape wanted = w_.held.WithWidth(CeilDiv(depth_, side(1)));
    if (side(0) > 1) {
      TJ_ASSIGN_OR_RETURN(const int64_t rows, call_.Static(columns()));
      wanted.end()[-2] = CeilDiv(rows, side(0));
    }
    if (!call_.Equal(scales.shape(), wanted) || !IsScaleType(scales.dtype)) {
      return BadInput("'w_scale' must hold one float, e8m0 or e4m3 per block: ",
                      call_.Text(wanted));
    }
    quantization_->scale_rows = side(0);
    quantization_->scale_depth = side(1);
    quantization_->scale_type = scales.dtype;
    block_scales_ = scales.Rounded();
    return absl::OkStatus();
  }

  absl::Status ChooseZeroPoints() {
    if (w_.dtype != DType::kI4 && w_.dtype != DType::kI8) {
      return BadInput("'w_zero' is for a weight of i4 or i8; leave it out");
    }
    const Tensor zeros = call_.tensor("w_zero");
    if (!call_.Equal(zeros.shape(), block_scales_->shape()) || !IsZeroPointType(zeros.dtype)) {
      return BadInput("'w_zero' must hold one i8, i16, i32 or float per block: ",
                      call_.Text(block_scales_->shape()));
    }
    quantization_->has_zeros = true;
    zero_points_ = zeros.Rounded();
    return absl::OkStatus();
  }

  absl::Status ChooseActivationBlock() {
    if (left_ != primitive::Matmul::Left::kQuantized || !FormatOf(w_.dtype).has_separate_scales()) {
      return BadInput("'x_block' is for 'quantize_x' with a weight of i4 or i8; leave it out");
    }
    const int64_t values = call_.integer("x_block").constant().value_or(0);
    if (!IsActivationBlock(values) || depth_ % values != 0 ||
        (values > kActivationGroup && quantization_->scale_depth % values != 0)) {
      return BadInput("'x_block' must be 32, or else 64 or 128 if that divides the ", depth_,
                      " values of a row and those of a 'block'");
    }
    quantization_->x_block = static_cast<int>(values);
    return absl::OkStatus();
  }

  absl::Status ChooseMx() {
    if (!IsMxElement(w_.dtype) || !block_scales_ || call_.tensor("w_scale").dtype != DType::kE8M0 ||
        quantization_->scale_rows != 1 || quantization_->scale_depth != kActivationGroup) {
      return BadInput("'mx' needs a weight of e4m3 or e2m1, with an e8m0 w_scale and block=[1, ",
                      kActivationGroup, "]; leave it out");
    }
    if (left_ == primitive::Matmul::Left::kQuantized)
      return BadInput("'mx' and 'quantize_x' both round x; choose one");
    left_ = primitive::Matmul::Left::kMxValues;
    return absl::OkStatus();
  }

  Expr Multiply(DType dtype) {
    const DType accumulator = IsFloat(dtype) ? DType::kF32 : DType::kI32;
    // An integer meets a float as f32, and a bool meets an integer as i8. The matmul converts an
    // integer weight itself, so that no copy of it is made.
    const auto operand = [&](const Tensor& tensor) {
      if (IsFloat(dtype) && !IsFloat(tensor.dtype)) return tensor.AsFloat();
      return tensor.dtype == DType::kBool ? tensor.For(DType::kI8) : tensor.Rounded();
    };
    const Shape shape = ResultWithWidth(columns());
    std::vector<Expr> others = {quantization_ || IsSignedInteger(w_.dtype) ? w_.Rounded()
                                                                           : operand(w_)};
    if (groups_) others.push_back(groups_->offsets);
    if (block_scales_) others.push_back(*block_scales_);
    if (zero_points_) others.push_back(*zero_points_);
    const auto multiply = [&] {
      Expr x = operand(x_);
      // K must be a constant. The width of x may be dynamic, and only held to it by a guard.
      if (quantization_) x = Slice(x, x_.rank() - 1, 0, depth_);
      if (left_ == primitive::Matmul::Left::kMxValues) {
        const MxRounding rounding = RoundToMx(x, w_.dtype);
        others.insert(others.end(), {rounding.elements, rounding.scales});
        x = rounding.values;
      }
      return x.Apply(primitive::Matmul{quantization_, left_}, others, accumulator, shape);
    };
    const Expr sum = call_.AtLeast(x_.held.width(), 1) && call_.AtLeast(depth(), 1)
                         ? multiply()
                         : Broadcast(Constant(call_.builder(), 0, accumulator), shape);
    return IsFloat(dtype) ? sum : Cast(sum, dtype);
  }

  absl::StatusOr<Tensor> PerRow(absl::string_view param) {
    Tensor tensor = call_.tensor(param);
    TJ_RETURN_IF_ERROR(CheckComputable(tensor.dtype));
    const Shape wanted = ResultWithWidth(1);
    Shape shape = tensor.shape();
    if (tensor.rank() > 0 && tensor.rank() < x_.rank()) shape.emplace_back(1);
    if (!call_.BroadcastsTo(shape, wanted)) {
      return BadInput("'", param, "' must hold one value per row: ", call_.Text(wanted));
    }
    tensor.held = Reshape(tensor.held, shape);
    return tensor;
  }

  absl::StatusOr<Tensor> PerColumn(absl::string_view param) {
    Tensor tensor = call_.tensor(param);
    TJ_RETURN_IF_ERROR(CheckComputable(tensor.dtype));
    Shape wanted = w_.shape();
    wanted.pop_back();
    Shape shape = tensor.shape();
    // Checkpoints keep the weight's rank in a scale: [N, 1], or [1, N] for a [K, N] weight.
    if (tensor.rank() == w_.rank()) {
      const auto unit = shape.end() - (shape.back() == 1 ? 1 : 2);
      if (*unit == 1) shape.erase(unit);
    }
    if (!call_.BroadcastsTo(shape, wanted) || IsQuantized(tensor.dtype)) {
      return BadInput(
          "'", param, "' must hold one value per output column: ", call_.Text(wanted),
          quantization_ && param == "w_scale" ? "; for scales that vary along K, pass block=" : "");
    }
    if (!groups_ && shape.size() > 1) shape.insert(shape.end() - 1, 1);
    tensor.held = Reshape(tensor.held, shape);
    if (groups_ && shape.size() == 2 && shape[0] != 1)
      tensor.held = Gather(tensor.held, groups_->expert, 0);
    return tensor;
  }

  absl::StatusOr<Tensor> PerMatrix(absl::string_view param) {
    Tensor tensor = call_.tensor(param);
    TJ_RETURN_IF_ERROR(CheckComputable(tensor.dtype));
    const Shape wanted = {groups_ ? groups_->experts : Dim(1)};
    Shape shape = tensor.shape();
    while (shape.size() > 1 && shape.back() == 1) shape.pop_back();
    if (!call_.BroadcastsTo(shape, wanted)) {
      return BadInput("'", param, "' must hold one value, or one per expert: ", call_.Text(wanted));
    }
    if (shape.empty() || shape[0] == 1) return Tensor{Reshape(tensor.held, shape), tensor.dtype};
    tensor.held = Gather(Reshape(tensor.held, {shape[0], 1}), groups_->expert, 0);
    return tensor;
  }

  Expansion& call_;
  Tensor x_;
  Tensor w_;
  Shape batch_;
  std::optional<Groups> groups_;
  std::optional<Quantization> quantization_;
  primitive::Matmul::Left left_ = primitive::Matmul::Left::kAsItIs;
  int64_t depth_ = 0;  // With a quantization.
  std::optional<Expr> block_scales_;
  std::optional<Expr> zero_points_;
};

template <bool kLinear>
absl::Status ExpandMatmul(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(Tensor x, call.Rows(kLinear ? "x" : "a"));
  TJ_ASSIGN_OR_RETURN(Tensor w, call.Rows(kLinear ? "w" : "b"));
  const bool grouped = call.Has("groups"), batched = !grouped && w.rank() > 2;
  if (grouped ? w.rank() != 3 : w.rank() < 2) {
    const char* matrix = kLinear ? "N, K]" : "K, N]";
    return BadInput("the right operand must be [.., ", matrix, ", or [experts, ", matrix,
                    " together with groups=");
  }
  if (!kLinear) w.held = SwapLastAxes(w.held);
  // As in NumPy, a vector is a matrix of one row, and that axis is dropped again.
  const bool is_vector = batched && x.rank() == 1;
  if (is_vector) x.held = Reshape(x.held, {1, x.held.width()});
  Shape batch = x.shape();
  batch.pop_back();
  if (batched) {
    Shape matrices = w.shape();
    matrices.pop_back();
    matrices.back() = 1;
    TJ_RETURN_IF_ERROR(Prefixed(call.CheckBroadcast({batch, matrices}),
                                "with no groups=, the leading axes are batch axes, but "));
    batch = BroadcastShape({batch, matrices});
  }
  TJ_ASSIGN_OR_RETURN(Tensor y,
                      MatmulExpansion(call, x, w, batch).Expand(kLinear ? "matmul" : "linear"));
  if (is_vector) {
    batch.back() = y.held.width();
    y.held = Reshape(y.held, batch);
  }
  return call.Return({y});
}

}  // namespace

absl::StatusOr<Tensor> BatchedLinear(Expansion& call, const Tensor& x, const Tensor& w,
                                     Shape batch) {
  return MatmulExpansion(call, x, w, std::move(batch)).Expand("matmul");
}

OpGroup MatmulOps() {
  using enum ParamKind;
  return {
      "Matmuls",
      {
          {"linear",
           {Required("x"), MaybeQuantized(Required("w")), Optional("bias"),
            Optional("groups", kGroups), Optional("x_scale"), MaybeQuantized(Optional("w_scale")),
            Optional("block", kList), Defaulted("quantize_x", kFlag, false),
            Defaulted("mx", kFlag, false), Optional("w_zero"), Optional("tensor_scale"),
            Optional("x_block", kInteger)},
           {"y"},
           "`x` [.., K] times `w` [N, K], as checkpoints store it, plus `bias` [N]. If `w` has "
           "leading axes, they and those of `x` [.., M, K] are batch axes, and broadcast as in "
           "NumPy. With "
           "`groups`, `w` is [E, N, K], `bias` is [E, N], and rows of empty slots are 0. Two i8 "
           "operands give i32. With `x_scale` (per row) or `w_scale` (per column, shaped like "
           "`bias`) the result is f32: `sum * x_scale * w_scale + bias`. "
           "`tensor_scale`, which is [1] or [E], is one more such factor. "
           "For a `w` of a [quantized type](formats.md), see there for `block`, `w_zero`, "
           "`quantize_x`, `x_block` and `mx`.",
           ExpandMatmul<true>},
          {"matmul",
           {Required("a"), Required("b"), Optional("bias"), Optional("groups", kGroups),
            Optional("x_scale"), Optional("w_scale")},
           {"y"},
           "`linear`, with `b` stored as [.., K, N] or [E, K, N].",
           ExpandMatmul<false>},
          AttentionOp(),
      }};
}

}  // namespace tilejit::ir
