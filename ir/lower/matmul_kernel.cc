#include "ir/lower/matmul_kernel.h"

#include <algorithm>
#include <numeric>

#include "ir/formats/weight_format.h"
#include "ir/lower/kernels.h"

namespace tilejit::ir {
namespace {

using tile::Access;
using tile::Index;
using tile::Layout;
using tile::Piece;
using tile::Space;
using tile::Value;

std::vector<NodeId> MatmulsOf(const LoweringContext& context, const FusionGroup& group) {
  std::vector<NodeId> matmuls = group.nodes;
  std::erase_if(matmuls, [&](NodeId id) { return !context.node(id).As<primitive::Matmul>(); });
  return matmuls;
}

// The weight's K, in values and not bytes.
Dim DepthOf(const LoweringContext& context, const Node& matmul) {
  const Dim& stored = context.node(MatmulOperands(matmul).w).shape.back();
  const auto& quantization = matmul.As<primitive::Matmul>()->quantization;
  if (!quantization) return stored;
  return *stored.DivideExactly(ByteSize(quantization->format)) * BlockValues(quantization->format);
}

}  // namespace

Placement LeftOperand(LoweringContext& context, const Node& matmul) {
  const Placement stored = context.Stored(matmul.operands[0]);
  if (!IsBatched(context.graph(), matmul)) return stored;
  Placement aligned = Aligned(stored, context.node(matmul.operands[0]).shape, matmul.shape.size());
  aligned.strides.back() = stored.strides.back();
  return aligned;
}

tile::op::Load WeightLoad(LaunchBuilder& out, const Node& matmul,
                          absl::FunctionRef<tile::Address(NodeId)> matrix, const Piece& depth,
                          const Piece& cols) {
  const MatmulOperands operands(matmul);
  const DType dtype = WeightType(out.context().graph(), matmul);
  tile::op::Load load{.from = matrix(operands.w)};
  out.Advance(load.from, cols.start, load.from.col_stride);
  if (const Packing packing = matmul.As<primitive::Matmul>()->packing) {
    load.from.row_stride = packing.rows;
    load.packed = {packing.depth, std::min<int64_t>(packing.rows, cols.box)};
    if (cols.box < packing.rows) {
      // Within a panel, columns are a block's depth apart.
      const Index panel = out.Arith(ScalarOp::kDiv, {cols.start, packing.rows});
      const Index within = out.Add(cols.start, out.Mul(panel, -int64_t{packing.rows}));
      out.Advance(load.from, within,
                  out.Arith(ScalarOp::kSub, {packing.depth, load.from.col_stride}));
    }
  }
  const Index blocks = out.Arith(ScalarOp::kDiv, {depth.start, BlockValues(dtype)});
  out.Advance(load.from, IsQuantized(dtype) ? out.Mul(blocks, ByteSize(dtype)) : blocks,
              load.from.row_stride);
  if (const auto& quantization = matmul.As<primitive::Matmul>()->quantization) {
    load.format = dtype;
    if (operands.scales) {
      load.scales = {matrix(*operands.scales),
                     quantization->scale_type,
                     quantization->scale_depth,
                     quantization->scale_rows,
                     depth.start,
                     cols.start};
    }
    if (operands.zeros) load.scales->zeros = matrix(*operands.zeros);
  }
  return load;
}

MatmulKernel::MatmulKernel(LoweringContext& context, const FusionGroup& group)
    : context_(context),
      group_(group),
      matmuls_(MatmulsOf(context, group)),
      first_(context.node(matmuls_[0])),
      operands_(first_),
      mx_codes_(EncodeMxOperand()),
      depth_(DepthOf(context, first_)),
      domain_(ChooseDomain(context, group)),
      out_(context),
      evaluator_(out_, group, domain_) {}

void MatmulKernel::Submit(std::string name) && { std::move(out_).Submit(std::move(name)); }

std::optional<Placement> MatmulKernel::EncodeMxOperand() {
  if (op().left != primitive::Matmul::Left::kMxElements) return std::nullopt;
  context_.BeginGroup({operands_.x});
  Placement codes = EmitEncoding(context_, matmuls_[0]);
  context_.BeginGroup(group_.nodes);
  return codes;
}

DType MatmulKernel::RightType(NodeId matmul) const {
  return WeightType(context_.graph(), context_.node(matmul));
}

int64_t MatmulKernel::experts() const {
  return *context_.node(*operands_.offsets).shape[0].constant() - 1;
}

bool MatmulKernel::HasEpilogue() const {
  const Target::Abilities& can = context_.abilities();
  if (!can.fuse_epilogues || !can.store_accumulators) return can.fuse_epilogues;
  return group_.nodes.size() > 1 || std::ranges::any_of(group_.stores, [&](const auto& store) {
           const Placement to = context_.Destination(store);
           const DType dtype = context_.Describe(to.buffer, Access::kOut).dtype;
           return dtype != first_.dtype || to.strides.back() != 1;
         });
}

MatmulProblem MatmulKernel::Problem() const {
  MatmulProblem problem{
      .rows = context_.Typical(domain_.rows.extent),
      .cols = context_.Typical(width()),
      .depth = context_.Typical(depth_),
      .groups = operands_.offsets ? experts() : 1,
      .left = mx_codes_ ? op().quantization->format : context_.node(operands_.x).dtype,
      .right = RightType(matmuls_[0]),
      .depth_contiguous = true,
      .quantizes_left = op().left == primitive::Matmul::Left::kQuantized,
      .most_rows = domain_.rows.extent.constant().value_or(kOverflow)};
  problem.matmuls = static_cast<int>(matmuls_.size());
  problem.has_epilogue = HasEpilogue();
  problem.cols_contiguous = true;
  problem.is_plain = !operands_.offsets && !mx_codes_ && depth_.constant() && width().constant();
  for (NodeId id : matmuls_) {
    const Node& matmul = context_.node(id);
    if (ByteSize(RightType(id)) > ByteSize(problem.right)) problem.right = RightType(id);
    const Shape& strides = context_.views()[MatmulOperands(matmul).w].strides;
    problem.depth_contiguous &= strides.back() == 1;
    problem.cols_contiguous &= strides.end()[-2] == 1;
    if (const Packing packing = matmul.As<primitive::Matmul>()->packing) problem.packing = packing;
  }
  return problem;
}

void MatmulKernel::ShareQuantizing(int64_t cols, int64_t group_bytes) {
  constexpr int64_t kLeastRepeats = 3, kMaxDepth = 1 << 16;
  const Quantization& how = *op().quantization;
  const Node* gather = FoldedGather(context_.graph(), first_, context_.abilities());
  const NodeId source = gather ? gather->operands[0] : operands_.x;
  const Node& x = context_.node(source);
  const int64_t depth = x.shape.back().constant().value_or(kOverflow);
  if (how.scale_depth % kActivationGroup != 0 || IsBatched(context_.graph(), first_) ||
      !domain_.outer.empty() || Dim(depth) != depth_ || depth > kMaxDepth) {
    return;
  }
  const int64_t rows = context_.Typical(ElementCount(x.shape)) / depth;
  const int64_t uses = context_.Typical(domain_.rows.extent);
  const int64_t repeats = uses * CeilDiv(context_.Typical(width()), cols);
  const bool is_made = context_.quantized_rows().contains({source, how.format, how.x_block});
  if (!is_made && (rows > uses || repeats < kLeastRepeats * rows)) return;

  // An odd number of cache lines keeps a strip's rows in different sets.
  const int64_t pitch =
      (CeilDiv(depth / kActivationGroup * group_bytes, Plan::kAlignment) | 1) * Plan::kAlignment;
  const int axis = gather ? 0 : domain_.rows.source;
  const Dim stride = axis < 0 ? 0 : context_.views()[source].strides[axis];
  quantized_rows_ = {EmitQuantizedRows(context_, source, stride, how, pitch), 0,
                     Shape(x.shape.size(), pitch)};
  quantized_rows_->strides.back() = 1;
  quantized_group_bytes_ = group_bytes;
}

void MatmulKernel::ForEachTask(const MatmulTiles& tiles,
                               absl::FunctionRef<void(const Piece&)> task) {
  tiles_ = tiles;
  if (operands_.offsets) return ForEachGroupedTask(task);
  set_rows(out_.Spread(domain_.rows.extent, Cut(tiles_.rows, tiles_.least_rows)));
  task(out_.Spread(width(), Cut(tiles_.cols, tiles_.least_cols)));
}

void MatmulKernel::ForEachGroupedTask(absl::FunctionRef<void(const Piece&)> task) {
  // The rows of empty slots need no matmul, but an epilogue must still write them.
  const Node& sort = context_.node(context_.views()[*operands_.offsets].base);
  const bool visits_empty_slots = HasEpilogue() && sort.As<primitive::GroupBy>()->has_empty_slots;
  multiplies_empty_slots_ = visits_empty_slots && !context_.abilities().clear_accumulators;
  const int64_t all_rows = domain_.rows.extent.constant().value_or(kOverflow);
  const int64_t box = std::min(tiles_.rows, RoundUp(all_rows, tiles_.granule));
  const GridAxis axis{domain_.rows.extent, box, experts() + visits_empty_slots};
  const int table = out_.Bind(EmitWorkTable(context_, *operands_.offsets, axis), Access::kIn);

  const Index entry = out_.Mul(out_.SpreadGroups(axis), kWorkEntrySize);
  const Piece cols = out_.Spread(width(), Cut(tiles_.cols, tiles_.least_cols));
  const Index count = out_.Read(table, out_.Add(entry, 2));
  out_.If(out_.Less(0, count), [&] {
    expert_ = group_number_ = out_.Read(table, entry);
    if (multiplies_empty_slots_) expert_ = out_.Arith(ScalarOp::kMin, {expert_, experts() - 1});
    const Index start = out_.Read(table, out_.Add(entry, 1));
    // The clamp changes nothing. It lets the verifier prove the rows inside the box without
    // trusting the table.
    const Index size = out_.Arith(ScalarOp::kMin, {out_.Arith(ScalarOp::kMax, {count, 1}), box});
    set_rows({start, box == 1 ? 1 : size, box});
    if (visits_empty_slots && !multiplies_empty_slots_) {
      out_.If(out_.Less(experts() - 1, group_number_), [&] { Finish(cols, Zeros(cols)); });
      has_no_empty_slots_ = true;
      return out_.If(out_.Less(group_number_, experts()), [&] { task(cols); });
    }
    task(cols);
  });
}

Value MatmulKernel::LoadOperand(tile::TileType type, std::optional<Layout> stage,
                                const tile::op::Load& load) {
  if (!stage) return out_.Load(type, load);
  tile::TileType staged = type;
  staged.space = Space::kMat;
  staged.layout = *stage;
  return out_.Make<tile::op::Move>(type, out_.Load(staged, load));
}

Value MatmulKernel::LoadMxLeft(const Piece& depth) {
  const DType format = op().quantization->format;
  const Index byte = out_.Arith(ScalarOp::kDiv, {depth.start, BlockValues(format)});
  const Placement scales = context_.Stored(*operands_.mx_scales);
  return LoadOperand(TileOver(format, rows(), depth, Space::kLeft, tiles_.left), tiles_.left_stage,
                     {.from = evaluator_.Locate(*mx_codes_, {byte}, Access::kIn),
                      .format = format,
                      .scales = {{evaluator_.Locate(scales, {}, Access::kIn), DType::kE8M0, 1,
                                  kActivationGroup, 0, depth.start}}});
}

Value MatmulKernel::LoadLeft(const Piece& depth, std::optional<Value> ids) {
  if (mx_codes_) return LoadMxLeft(depth);
  const Node& left = context_.node(operands_.x);
  Placement from = quantized_rows_ ? *quantized_rows_
                   : ids           ? context_.Stored(left.operands[0])
                                   : LeftOperand(context_, first_);
  tile::op::Load load{.ids = ids,
                      .id_stride = ids ? out_.Size(std::exchange(from.strides[0], 0)) : 0};
  Piece first = depth;
  if (quantized_rows_) {
    load.quantized_for = {op().quantization->format, op().quantization->x_block};
    first.start = out_.Mul(out_.Arith(ScalarOp::kDiv, {depth.start, kActivationGroup}),
                           quantized_group_bytes_);
  }
  load.from = evaluator_.Locate(from, first, Access::kIn);
  return LoadOperand(TileOver(left.dtype, rows(), depth, Space::kLeft, tiles_.left),
                     tiles_.left_stage, load);
}

Value MatmulKernel::StageLeft(const Piece& depth) {
  return out_.Make<tile::op::Load>(
      TileOver(context_.node(operands_.x).dtype, rows(), depth, Space::kMat, *tiles_.left_stage),
      evaluator_.Locate(LeftOperand(context_, first_), depth, Access::kIn));
}

tile::Address MatmulKernel::Matrix(NodeId weight) {
  tile::Address address = evaluator_.LocateMatrix(weight);
  if (operands_.offsets)
    out_.Advance(address, expert_, out_.Size(context_.views()[weight].strides[0]));
  if (out_.kernel().buffers[address.buffer].sliced) address.slice = expert_;
  return address;
}

Value MatmulKernel::LoadRight(NodeId id, const Piece& depth, const Piece& cols, Layout layout) {
  const auto matrix = [this](NodeId weight) { return Matrix(weight); };
  const tile::op::Load load = WeightLoad(out_, context_.node(id), matrix, depth, cols);
  return LoadOperand(TileOver(RightType(id), depth, cols, Space::kRight, layout),
                     tiles_.right_stage, load);
}

MatmulKernel::Values MatmulKernel::Zeros(const Piece& cols) {
  Values zeros;
  for (NodeId matmul : matmuls_) {
    zeros.push_back(out_.Make<tile::op::Splat>(
        TileOver(context_.node(matmul).dtype, rows(), cols, Space::kAcc, tiles_.acc), Index(0)));
  }
  return zeros;
}

MatmulKernel::Values MatmulKernel::Accumulate(Values sums, Value left, const Piece& depth,
                                              const Piece& cols, Layout right_layout) {
  std::optional<Index> quantize;
  if (op().left == primitive::Matmul::Left::kQuantized) quantize = op().quantization->x_block;
  for (size_t i = 0; i < sums.size(); ++i) {
    const Value right = LoadRight(matmuls_[i], depth, cols, right_layout);
    sums[i] = out_.Make<tile::op::Mma>(out_.type(sums[i]), sums[i], left, right, quantize);
  }
  return sums;
}

void MatmulKernel::EmitBlock(const Piece& cols, int64_t depth_step, Layout right) {
  std::optional<Value> ids;
  if (const Node* gather = FoldedGather(context_.graph(), first_, context_.abilities())) {
    ids = evaluator_.Evaluate(gather->operands[1], {});
  }
  const Values zeros = Zeros(cols);
  const auto step = [&](const Piece& depth, const Values& sums) {
    return Accumulate(sums, LoadLeft(depth, ids), depth, cols, right);
  };
  if (depth_.constant() && !multiplies_empty_slots_) {
    return Finish(cols, out_.Sweep(depth_, Cut(depth_step), zeros, step));
  }
  // A guard keeps the depth above 0. Saying so lets a back end prove that the loop makes a trip.
  Index end = out_.Size(depth_);
  if (!end.constant()) end = out_.Arith(ScalarOp::kMax, {end, 1});
  if (multiplies_empty_slots_) {
    // An accumulator that cannot be cleared takes one step with the last expert instead.
    const int64_t unit = mx_codes_ ? kMxDepth : tiles_.granule;
    const int64_t least = std::gcd(depth_.KnownMultiple(), unit);
    end = out_.Arith(ScalarOp::kSelect, {out_.Less(group_number_, experts()), end, least});
  }
  const int64_t all = RoundUp(depth_.constant().value_or(kOverflow), tiles_.granule);
  Finish(cols, out_.For(0, end, std::min(depth_step, all), zeros, step));
}

void MatmulKernel::Finish(const Piece& cols, const Values& sums, std::optional<Index> adds) {
  if (!HasEpilogue()) {
    for (const auto& store : group_.stores) evaluator_.Store(store, cols, sums[0], adds);
    return;
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    const tile::TileType type = TileOver(out_.type(sums[i]).dtype, rows(), cols);
    evaluator_.Define(matmuls_[i], cols, out_.Make<tile::op::Move>(type, sums[i]));
  }
  if (operands_.offsets && !context_.abilities().gather_in_epilogues) LoadRowsOfExpert(cols);
  if (has_no_empty_slots_) SkipMasks(cols);
  for (const FusionGroup::Store& store : group_.stores) evaluator_.Store(store, cols);
}

void MatmulKernel::SkipMasks(const Piece& cols) {
  const NodeId sort = context_.views()[*operands_.offsets].base;
  for (NodeId id : group_.nodes) {
    const Node& node = context_.node(id);
    if (SortBehindMask(context_.graph(), node) == sort)
      evaluator_.Define(id, cols, evaluator_.Evaluate(node.operands.back(), cols));
  }
}

// A task's rows all have one expert, so its scales and biases are one row each.
void MatmulKernel::LoadRowsOfExpert(const Piece& cols) {
  const NodeId sort = context_.views()[*operands_.offsets].base;
  for (NodeId id : group_.nodes) {
    const Node& node = context_.node(id);
    if (SortBehindGather(context_.graph(), node, primitive::GroupBy::kGroups) != sort) continue;
    tile::Address from = evaluator_.Locate(GatherSource(context_, node, 2), cols, Access::kIn);
    out_.Advance(from, expert_, out_.Size(context_.views()[node.operands[0]].strides[0]));
    const tile::TileType type = TileOver(node.dtype, {}, from.col_stride == 0 ? Piece{} : cols);
    evaluator_.Define(id, cols, out_.Make<tile::op::Load>(type, from));
  }
}

}  // namespace tilejit::ir
