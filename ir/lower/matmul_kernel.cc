#include <algorithm>
#include <map>
#include <numeric>

#include "ir/formats/weight_format.h"
#include "ir/lower/evaluator.h"
#include "ir/lower/kernels.h"

namespace tilejit::ir {
namespace {

using tile::Access;
using tile::Index;
using tile::Layout;
using tile::Piece;
using tile::Space;
using tile::Value;
using Values = std::vector<Value>;

std::vector<NodeId> MatmulsOf(const LoweringContext& context, const FusionGroup& group) {
  std::vector<NodeId> matmuls = group.nodes;
  std::erase_if(matmuls, [&](NodeId id) { return !context.node(id).As<primitive::Matmul>(); });
  return matmuls;
}

// A task owns a block of the result. It carries one accumulator per matmul through a loop over the
// depth, loading each piece of the left operand once for all, and then runs the epilogue.
class MatmulKernel {
 public:
  MatmulKernel(LoweringContext& context, const FusionGroup& group)
      : context_(context),
        group_(group),
        matmuls_(MatmulsOf(context, group)),
        first_(context.node(matmuls_[0])),
        encoded_(EncodeAhead()),
        decoded_(DecodeAhead()),
        quantization_(decoded_.empty() ? first_.As<primitive::Matmul>()->quantization
                                       : std::nullopt),
        depth_(Depth()),
        domain_(ChooseDomain(context, group)),
        schedule_(context.target().Schedule(Problem())),
        out_(context),
        tiles_(out_, group, domain_) {}

  void Emit(std::string name) && {
    if (grouped()) {
      EmitGrouped();
    } else {
      tiles_.set_rows(out_.Spread(domain_.rows.extent, Cut(schedule_.rows)));
      schedule_.resident ? EmitResident(*schedule_.resident)
                         : EmitBlocks(out_.Spread(domain_.cols.extent, Cut(schedule_.cols)));
    }
    std::move(out_).Submit(std::move(name));
  }

 private:
  bool grouped() const { return MatmulOperands(first_).offsets.has_value(); }

  std::optional<Placement> EncodeAhead() {
    if (!MatmulOperands(first_).x_scales) return std::nullopt;
    context_.BeginGroup({first_.operands[0]});
    Placement codes = EmitEncoding(context_, matmuls_[0]);
    context_.BeginGroup(group_.nodes);
    return codes;
  }

  std::map<NodeId, Placement> DecodeAhead() {
    std::map<NodeId, Placement> decoded;
    const bool reads_codes = context_.traits().decodes_weights || encoded_;
    if (reads_codes || !first_.As<primitive::Matmul>()->quantization) return {};
    for (NodeId matmul : matmuls_) decoded.emplace(matmul, EmitDecoding(context_, matmul));
    return decoded;
  }

  Placement WeightOf(NodeId matmul) const {
    return decoded_.empty() ? context_.Stored(context_.node(matmul).operands[1])
                            : decoded_.at(matmul);
  }

  DType TypeOf(NodeId weight) const {
    if (!decoded_.empty()) return context_.node(first_.operands[0]).dtype;
    return quantization_ ? quantization_->format : context_.node(weight).dtype;
  }
  Packing PackingOf(NodeId matmul) const {
    return context_.node(matmul).As<primitive::Matmul>()->packing;
  }
  Dim Depth() const {
    const Dim& stored = context_.node(first_.operands[decoded_.empty() ? 1 : 0]).shape.back();
    if (!quantization_) return stored;
    return *stored.DivideExactly(ByteSize(quantization_->format)) *
           BlockValues(quantization_->format);
  }
  int64_t experts() const { return *context_.node(first_.operands[2]).shape[0].constant() - 1; }
  tile::Tiling Cut(int64_t step) const { return {step, schedule_.granule}; }

  bool HasEpilogue() const {
    const Target::Traits& traits = context_.traits();
    if (!traits.fuses_epilogues || !traits.has_matmul_cores) return traits.fuses_epilogues;
    return group_.nodes.size() > 1 || std::ranges::any_of(group_.stores, [&](const auto& store) {
             if (!store.output) return false;
             const Parameter& output = context_.graph().outputs[*store.output];
             return output.dtype != first_.dtype || output.strides.back() != 1;
           });
  }

  MatmulProblem Problem() const {
    MatmulProblem problem{
        .rows = context_.Typical(domain_.rows.extent),
        .cols = context_.Typical(domain_.cols.extent),
        .depth = context_.Typical(depth_),
        .groups = grouped() ? experts() : 1,
        .left = encoded_ ? quantization_->format : context_.node(first_.operands[0]).dtype,
        .right = TypeOf(first_.operands[1]),
        .depth_contiguous = true,
        .quantizes_left = quantization_ && quantization_->quantizes_x,
        .most_rows = domain_.rows.extent.constant().value_or(kOverflow)};
    problem.matmuls = static_cast<int>(matmuls_.size());
    problem.has_epilogue = HasEpilogue();
    problem.is_plain =
        !grouped() && !encoded_ && depth_.constant() && domain_.cols.extent.constant();
    for (NodeId matmul : matmuls_) {
      const NodeId weight = context_.node(matmul).operands[1];
      const DType dtype = TypeOf(weight);
      if (ByteSize(dtype) > ByteSize(problem.right)) problem.right = dtype;
      problem.depth_contiguous &= WeightOf(matmul).strides.back() == 1;
      if (const Packing packing = PackingOf(matmul)) problem.packing = packing;
    }
    return problem;
  }

  // Ids that a top-k chose leave no slot empty.
  bool MayHaveEmptySlots() const {
    const Node& sort = context_.node(context_.views()[first_.operands[2]].base);
    return context_.node(sort.operands[0]).As<primitive::CheckIds>();
  }

  void EmitGrouped() {
    // The rows of empty slots need no matmul, but an epilogue must still write them.
    visits_empty_slots_ = HasEpilogue() && MayHaveEmptySlots();
    const int64_t all_rows = domain_.rows.extent.constant().value_or(kOverflow);
    const int64_t box = std::min(schedule_.rows, RoundUp(all_rows, schedule_.granule));
    const GridAxis axis{domain_.rows.extent, box, experts() + visits_empty_slots_};
    const int table = out_.Bind(EmitWorkTable(context_, first_.operands[2], axis), Access::kIn);

    const Index entry = out_.Mul(out_.SpreadGroups(axis), kWorkEntrySize);
    const Piece cols = out_.Spread(domain_.cols.extent, Cut(schedule_.cols));
    const Index count = out_.Read(table, out_.Add(entry, 2));
    out_.If(out_.Less(0, count), [&] {
      expert_ = group_number_ = out_.Read(table, entry);
      if (visits_empty_slots_ && context_.traits().has_matmul_cores) {
        expert_ = out_.Arith(ScalarOp::kMin, {group_number_, experts() - 1});
      }
      const Index start = out_.Read(table, out_.Add(entry, 1));
      // The clamp changes nothing. It lets the verifier prove the rows inside the box without
      // trusting the table.
      const Index size = out_.Arith(ScalarOp::kMin, {out_.Arith(ScalarOp::kMax, {count, 1}), box});
      tiles_.set_rows({start, box == 1 ? 1 : size, box});
      EmitBlocks(cols);
    });
  }

  Value LoadOperand(tile::TileType type, std::optional<Layout> stage, const tile::op::Load& load) {
    const auto load_as = [&](const tile::TileType& result) {
      return out_.Make<tile::op::Load>(result, load.from, load.ids, load.id_stride, load.scales,
                                       load.packed);
    };
    if (!stage) return load_as(type);
    tile::TileType staged = type;
    staged.space = Space::kMat;
    staged.layout = *stage;
    return out_.Make<tile::op::Move>(type, load_as(staged));
  }

  Value LoadEncoded(const Piece& depth) {
    const DType format = quantization_->format;
    const Index byte = out_.Arith(ScalarOp::kDiv, {depth.start, BlockValues(format)});
    const Placement scales = context_.Stored(*MatmulOperands(first_).x_scales);
    return LoadOperand(
        TileOver(format, tiles_.rows(), depth, Space::kLeft, schedule_.left), schedule_.left_stage,
        {.from = tiles_.Locate(*encoded_, {byte}, Access::kIn),
         .scales = {{tiles_.Locate(scales, {}, Access::kIn), 1, kGroupValues, 0, depth.start}}});
  }

  Value LoadLeft(const Piece& depth, std::optional<Value> ids) {
    if (encoded_) return LoadEncoded(depth);
    const NodeId left = first_.operands[0];
    const tile::TileType type =
        TileOver(context_.node(left).dtype, tiles_.rows(), depth, Space::kLeft, schedule_.left);
    const NodeId source = ids ? context_.node(left).operands[0] : left;
    Placement from = context_.Stored(source);
    const Index id_stride = ids ? out_.Size(std::exchange(from.strides[0], 0)) : 0;
    return LoadOperand(
        type, schedule_.left_stage,
        {.from = tiles_.Locate(from, depth, Access::kIn), .ids = ids, .id_stride = id_stride});
  }

  // This task's matrix of a weight or of its scales, with K along the rows.
  tile::Address Matrix(const Placement& from) {
    tile::Address address{out_.Bind(from.buffer, Access::kIn), out_.Size(from.offset),
                          out_.Size(from.strides.back()), out_.Size(from.strides.end()[-2])};
    if (grouped()) Advance(address, expert_, out_.Size(from.strides[0]));
    if (out_.kernel().buffers[address.buffer].sliced) address.slice = expert_;
    return address;
  }

  void Advance(tile::Address& address, Index position, Index stride) {
    address.offset = out_.Add(address.offset, out_.Mul(position, stride));
  }

  Value LoadRight(NodeId id, const Piece& depth, const Piece& cols, Layout layout) {
    const MatmulOperands matmul(context_.node(id));
    const tile::TileType type = TileOver(TypeOf(matmul.w), depth, cols, Space::kRight, layout);
    tile::Address address = Matrix(WeightOf(id));
    Advance(address, cols.start, address.col_stride);
    if (!quantization_) {
      std::optional<tile::PackedBlocks> packed;
      if (const Packing packing = PackingOf(id)) {
        address.row_stride = packing.rows;
        packed = {packing.depth, std::min<int64_t>(packing.rows, cols.box)};
        if (cols.box < packing.rows) {
          // Within a panel, columns are a block's depth apart.
          const Index panel = out_.Arith(ScalarOp::kDiv, {cols.start, packing.rows});
          const Index within = out_.Add(cols.start, out_.Mul(panel, -int64_t{packing.rows}));
          Advance(address, within, out_.Arith(ScalarOp::kSub, {packing.depth, address.col_stride}));
        }
      }
      Advance(address, depth.start, address.row_stride);
      return LoadOperand(type, schedule_.right_stage, {.from = address, .packed = packed});
    }
    Advance(address, out_.Arith(ScalarOp::kDiv, {depth.start, BlockValues(type.dtype)}),
            ByteSize(type.dtype));
    std::optional<tile::BlockScales> scales;
    if (matmul.scales) {
      scales = {Matrix(context_.Stored(*matmul.scales)), quantization_->scale_depth,
                quantization_->scale_rows, depth.start, cols.start};
    }
    return LoadOperand(type, schedule_.right_stage, {.from = address, .scales = scales});
  }

  Values Zeros(const Piece& cols) {
    Values zeros;
    for (NodeId matmul : matmuls_) {
      const DType dtype = context_.node(matmul).dtype;
      zeros.push_back(out_.Make<tile::op::Splat>(
          TileOver(dtype, tiles_.rows(), cols, Space::kAcc, schedule_.acc), Index(0)));
    }
    return zeros;
  }

  Values AddMatmuls(Values sums, Value left, const Piece& depth, const Piece& cols,
                    Layout right_layout) {
    std::optional<Index> quantize;
    if (quantization_ && quantization_->quantizes_x) quantize = kGroupValues;
    for (size_t i = 0; i < sums.size(); ++i) {
      const Value right = LoadRight(matmuls_[i], depth, cols, right_layout);
      sums[i] = out_.Make<tile::op::Mma>(out_.type(sums[i]), sums[i], left, right, quantize);
    }
    return sums;
  }

  Values Multiply(const Piece& cols, int64_t depth_step, Layout right_layout) {
    std::optional<Value> ids;
    if (const Node* gather = FoldedGather(context_.graph(), first_, context_.traits())) {
      ids = tiles_.Evaluate(gather->operands[1], {});
    }
    const Values zeros = Zeros(cols);
    const auto step = [&](const Piece& depth, const Values& sums) {
      return AddMatmuls(sums, LoadLeft(depth, ids), depth, cols, right_layout);
    };
    if (depth_.constant() && !visits_empty_slots_) {
      return out_.Sweep(depth_, Cut(depth_step), zeros, step);
    }
    // A guard keeps the depth above 0. Saying so lets a back end prove that the loop makes a trip.
    Index end = out_.Size(depth_);
    if (!end.constant()) end = out_.Arith(ScalarOp::kMax, {end, 1});
    if (visits_empty_slots_) {
      // An accumulator that cannot be cleared takes one step with the last expert instead.
      const int64_t unit = encoded_ ? kMxDepth : schedule_.granule;
      const int64_t least =
          context_.traits().has_matmul_cores ? std::gcd(depth_.KnownMultiple(), unit) : 0;
      end = out_.Arith(ScalarOp::kSelect, {out_.Less(group_number_, experts()), end, least});
    }
    const int64_t all = RoundUp(depth_.constant().value_or(kOverflow), schedule_.granule);
    return out_.For(0, end, std::min(depth_step, all), zeros, step);
  }

  // The clamps change nothing. They tell a back end which row counts each branch can meet.
  void EmitBlocks(const Piece& cols) {
    const Piece rows = tiles_.rows();
    const auto many_rows = [&] { EmitBlock(cols, schedule_.depth, schedule_.right); };
    if (!schedule_.few_rows) return many_rows();
    const int64_t few = schedule_.few_rows->rows;
    const auto few_rows = [&] {
      EmitBlock(cols, schedule_.few_rows->depth, schedule_.few_rows->right);
    };
    if (rows.size.constant().value_or(rows.box) <= few) return few_rows();
    if (rows.size.constant()) return many_rows();
    out_.If(out_.Less(rows.size, few + 1), [&] {
      const Index size = few == 1 ? 1 : out_.Arith(ScalarOp::kMin, {rows.size, few});
      tiles_.set_rows({rows.start, size, few});
      few_rows();
    });
    out_.If(out_.Less(few, rows.size), [&] {
      tiles_.set_rows({rows.start, out_.Arith(ScalarOp::kMax, {rows.size, few + 1}), rows.box});
      many_rows();
    });
  }

  void EmitBlock(const Piece& cols, int64_t depth_step, Layout right_layout) {
    FinishBlock(cols, Multiply(cols, depth_step, right_layout));
  }

  void FinishBlock(const Piece& cols, const Values& sums,
                   std::optional<Index> adds = std::nullopt) {
    if (!HasEpilogue()) {
      for (const auto& store : group_.stores) tiles_.Store(store, cols, sums[0], adds);
      return;
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      const tile::TileType type = TileOver(out_.type(sums[i]).dtype, tiles_.rows(), cols);
      tiles_.Define(matmuls_[i], cols, out_.Make<tile::op::Move>(type, sums[i]));
    }
    if (grouped() && context_.traits().has_matmul_cores) LoadRowsOfExpert(cols);
    for (const FusionGroup::Store& store : group_.stores) tiles_.Store(store, cols);
  }

  // A task's rows all have one expert, so its scales and biases are one row each.
  void LoadRowsOfExpert(const Piece& cols) {
    const NodeId sort = context_.views()[first_.operands[2]].base;
    for (NodeId id : group_.nodes) {
      const Node& node = context_.node(id);
      if (SortOfExpertGather(context_.graph(), context_.views(), node) != sort) continue;
      tile::Address from = tiles_.Locate(GatherSource(context_, node, 2), cols, Access::kIn);
      Advance(from, expert_, out_.Size(context_.views()[node.operands[0]].strides[0]));
      const tile::TileType type = TileOver(node.dtype, {}, from.col_stride == 0 ? Piece{} : cols);
      tiles_.Define(id, cols, out_.Make<tile::op::Load>(type, from));
    }
  }

  // The sizes are constants, and whole steps.
  void EmitResident(const MatmulSchedule::Resident& resident) {
    const Piece span = out_.Spread(domain_.cols.extent, Cut(resident.cols));
    out_.Sweep(depth_, Cut(resident.depth), {}, [&](const Piece& part, const Values&) {
      const NodeId left = first_.operands[0];
      const DType dtype = context_.node(left).dtype;
      const Value staged = out_.Make<tile::op::Load>(
          TileOver(dtype, tiles_.rows(), part, Space::kMat, *schedule_.left_stage),
          tiles_.Locate(context_.Stored(left), part, Access::kIn));
      return out_.For(0, span.size, schedule_.cols, {}, [&](Piece cols, const Values&) {
        cols.start = out_.Add(span.start, cols.start);
        if (domain_.cols.extent.KnownMultiple() % cols.box == 0) cols.size = cols.box;
        const auto step = [&](Piece depth, const Values& sums) {
          const Index first = out_.Mul(depth.start, schedule_.depth);
          depth = {out_.Add(part.start, first), schedule_.depth, schedule_.depth};
          const Value operand = out_.Make<tile::op::Move>(
              TileOver(dtype, tiles_.rows(), depth, Space::kLeft, schedule_.left), staged, first);
          return AddMatmuls(sums, operand, depth, cols, schedule_.right);
        };
        const Values sums = out_.For(0, part.box / schedule_.depth, 1, Zeros(cols), step);
        FinishBlock(cols, sums, part.start == 0 ? std::nullopt : std::optional(part.start));
        return Values{};
      });
    });
  }

  LoweringContext& context_;
  const FusionGroup& group_;
  const std::vector<NodeId> matmuls_;
  const Node& first_;
  const std::optional<Placement> encoded_;     // The left operand's codes, in an MX matmul.
  const std::map<NodeId, Placement> decoded_;  // By matmul, if earlier kernels expand the weights.
  const std::optional<primitive::Matmul::Quantization> quantization_;  // Of what this kernel reads.
  const Dim depth_;
  const Domain domain_;
  const MatmulSchedule schedule_;
  LaunchBuilder out_;
  Evaluator tiles_;
  Index group_number_;  // That of the empty slots follows the experts'.
  Index expert_;
  bool visits_empty_slots_ = false;
};

}  // namespace

void EmitMatmulKernel(LoweringContext& context, const FusionGroup& group, std::string name) {
  MatmulKernel(context, group).Emit(std::move(name));
}

}  // namespace tilejit::ir
