#include "backends/ascend/compile/legalize.h"

#include <algorithm>
#include <utility>

#include "backends/ascend/compile/cube.h"
#include "backends/ascend/compile/dead_code.h"
#include "backends/ascend/compile/dequantize.h"
#include "backends/ascend/compile/elementwise.h"
#include "backends/ascend/compile/epilogue.h"
#include "backends/ascend/compile/gather.h"
#include "backends/ascend/compile/nans.h"
#include "backends/ascend/compile/scope.h"
#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"
#include "ir/support/status.h"

namespace tilejit::ascend::compile {
namespace {

namespace op = ir::tile::op;
using ir::tile::TileType;
using ir::tile::Value;

// Each loop doubles the time that it takes to order what is inside it.
constexpr int kMaxLoopDepth = 8;

// A column [R, 1] would take a whole block for each lane, so UB holds it as the row [1, R].
bool IsHeldTransposed(const TileType& type) { return type.cols == 1; }

class Legalizer {
 public:
  // For a mixed kernel, `side` is the one core whose part is lowered.
  Legalizer(Chip chip, const ir::tile::Kernel& kernel, std::optional<Core> side,
            const Options& options, int64_t strip_lanes)
      : kernel_(kernel),
        side_(side),
        strip_lanes_(strip_lanes),
        out_(chip, options),
        scope_(out_, kernel),
        cube_(scope_),
        lanes_(kernel),
        nans_(TilesWithNans(kernel)) {}

  absl::StatusOr<Task> Run() && {
    for (size_t axis = 0; axis < kernel_.grid.size(); ++axis) {
      starts_.push_back(out_.body().AddVariable("start"));
    }
    Visit(kernel_.body);
    TJ_RETURN_IF_ERROR(scope_.status());
    const auto in_ub = [](const Tile& tile) { return tile.space == Space::kUb; };
    const bool on_cube = !std::ranges::all_of(out_.body().tiles, in_ub);
    if (on_cube && std::ranges::any_of(out_.body().tiles, in_ub)) {
      return Refused("the cube has no vec tiles; move their ops to a kernel of their own");
    }
    return Task{on_cube ? Core::kCube : Core::kVector, std::move(out_.body()), std::move(starts_)};
  }

 private:
  using Ops = absl::Span<const ir::tile::Op>;

  void Visit(const ir::tile::Op& op) {
    if (!scope_.status().ok()) return;
    const int outer = std::exchange(scope_.line(), op.line);
    const auto* load = op.As<op::Load>();
    const auto* store = op.As<op::Store>();
    if ((load && load->from.runs) || (store && store->to.runs)) {
      return scope_.Fail(Refused("a transfer's rows have one stride; move each run by itself"));
    }
    if ((load && load->quantized_for) || (store && store->quantized_for)) {
      return scope_.Fail(Refused("the cube quantizes no rows; store their codes and scales"));
    }
    std::visit([&](const auto& kind) { Lower(kind); }, op.kind);
    scope_.line() = outer;
  }

  void Visit(Ops region) {
    const auto hands_over = [&](const ir::tile::Op& op) { return AsHandover(kernel_, op); };
    for (; !region.empty() && !hands_over(region[0]); region.remove_prefix(1)) {
      const std::optional<Value> tile = SubjectOf(region[0]);
      if (!tile || side_ != Core::kVector) Visit(region[0]);
    }
    if (region.empty() || !scope_.status().ok()) return;
    const size_t moves = std::ranges::find_if_not(region, hands_over) - region.begin();
    const int outer = std::exchange(scope_.line(), region[0].line);
    HandOver(region.first(moves), region.subspan(moves));
    scope_.line() = outer;
  }

  void HandOver(Ops moves, Ops epilogue) {
    for (const ir::tile::Op& op : moves) {
      scope_.Fail(CheckIsElementwise(kernel_, kernel_.type(*SubjectOf(op)), epilogue));
      if (side_ == Core::kCube) cube_.Push(AsHandover(kernel_, op)->tile);
    }
    if (side_ == Core::kCube) return;
    std::vector<std::pair<Value, Vec>> halves;
    for (const ir::tile::Op& op : moves) {
      const Value sum = *SubjectOf(op);
      halves.emplace_back(sum, PopHalf(out_, TypeOf(dtype(sum)), scope_.ExtentOf(sum)));
    }
    const Extent half = halves[0].second.extent;
    const Expr col = Expr::Leaf(Expr::kSubBlock) * half.cols;
    const Expr all_cols = scope_.ExtentOf(halves[0].first).valid_cols;
    const bool full = all_cols == half.cols * kVectorCoresPerCluster;
    const int64_t strips = ir::CeilDiv(half.rows, std::max<int64_t>(strip_lanes_ / half.cols, 1));
    const int64_t step = ir::CeilDiv(half.rows, strips);
    const auto has_rows = [&](const ir::tile::Op& op) {
      return SubjectOf(op) && kernel_.type(*SubjectOf(op)).rows > 1;
    };
    out_.Branch(full ? 1 : Less(col, all_cols), [&] {
      const Expr cols = full ? half.cols : out_.Bind("size", Min(all_cols - col, half.cols));
      scope_.part() = {0, col, {1, half.cols, 1, cols}};
      for (const ir::tile::Op& op : epilogue) {
        if (!has_rows(op)) Visit(op);
      }
      out_.Pieces("row", 0, half.valid_rows, step, strips > 1, [&](const Expr& row) {
        const Expr rows = step == 1 ? 1 : out_.Bind("size", Min(half.valid_rows - row, step));
        scope_.part() = {row, col, {step, half.cols, rows, cols}};
        for (const auto& [sum, lanes] : halves) Define(sum, StripOf(lanes, *scope_.part()));
        for (const ir::tile::Op& op : epilogue) {
          if (has_rows(op)) Visit(op);
        }
      });
      scope_.part().reset();
    });
  }

  bool IsVec(Value value) const {
    return kernel_.IsTile(value) && kernel_.type(value).space == ir::tile::Space::kVec;
  }
  const VecValue& lanes(Value value) const { return *lanes_[value]; }
  ir::DType dtype(Value value) const { return kernel_.type(value).dtype; }
  void Define(Value value, const Vec& wide) {
    lanes_[value] = VecValue::FromWide(dtype(value), wide);
  }

  template <typename Shaped>
  Shaped AsHeld(Value value, const Shaped& shaped) const {
    return IsHeldTransposed(kernel_.type(value)) ? shaped.Transposed() : shaped;
  }
  Extent HeldExtent(Value value) const { return AsHeld(value, scope_.ExtentOf(value)); }

  void Lower(const op::Symbol& symbol) {
    scope_.Define(symbol.result, Expr::Leaf(Expr::kSymbol, symbol.index));
  }

  void Lower(const op::Block& block) {
    const ir::GridAxis& axis = kernel_.grid[block.axis];
    const Expr start = ValueOf(starts_[block.axis]);
    scope_.Define(block.start, start);
    scope_.DefineSize(block.size, start, ExprOf(axis.extent), axis.step);
  }

  void Lower(const op::Arith& arith) { scope_.Compute(arith); }

  void Lower(const op::Read& read) {
    scope_.Define(read.result, out_.ReadScalar("read", scope_.ElementOf(read.buffer, read.offset)));
  }

  void Lower(const op::Write& write) {
    if (side_) return scope_.Fail(Refused("three cores would make this write; store a tile"));
    out_.Append(Write{scope_.ElementOf(write.buffer, write.offset), scope_[write.value]});
  }

  void Lower(const op::If& branch) {
    out_.Branch(scope_[branch.condition], [&] { Visit(branch.body); });
  }

  void Lower(const op::For& loop) {
    if (loop_depth_ == kMaxLoopDepth) {
      return scope_.Fail(Refused("loops nest at most ", kMaxLoopDepth, " deep; merge some"));
    }
    const Expr begin = scope_[loop.begin], end = scope_[loop.end];
    // A carried index lives in a variable, and a carried vec tile in a tile of its own.
    std::vector<std::pair<op::Carry, VariableId>> indices;
    std::vector<op::Carry> vecs, accumulators;
    for (const op::Carry& carry : loop.carries) {
      if (!kernel_.IsTile(carry.init)) {
        indices.emplace_back(carry, out_.body().AddVariable("carry", /*is_mutable=*/true));
        out_.Append(Let{indices.back().second, scope_[carry.init]});
      } else if (IsVec(carry.init)) {
        vecs.push_back(carry);
      } else if (side_ != Core::kVector) {
        accumulators.push_back(carry);
      }
    }
    std::vector<Vec> homes;
    for (const op::Carry& carry : vecs) homes.push_back(Copy(lanes(carry.init).wide));

    const ir::tile::Ranges& ranges = scope_.ranges();
    const bool repeats = loop.begin != 0 || ranges.Of(loop.end).highest > loop.step;
    out_.Pieces("at", begin, end, loop.step, repeats, [&](const Expr& start) {
      scope_.Define(loop.start, start);
      scope_.DefineSize(loop.size, start, end, loop.step);
      for (const auto& [carry, variable] : indices) scope_.Snapshot(carry.inside, variable);
      for (size_t i = 0; i < vecs.size(); ++i) Define(vecs[i].inside, homes[i]);
      for (const op::Carry& carry : accumulators) cube_.BeginTrip(carry, start, begin);
      ++loop_depth_;
      Visit(loop.body);
      --loop_depth_;
      if (!scope_.status().ok()) return;
      for (const auto& [carry, variable] : indices) {
        out_.Append(Assign{variable, scope_[carry.next]});
      }
      HandOn(vecs, homes);
    });
    for (const auto& [carry, variable] : indices) scope_.Snapshot(carry.result, variable);
    for (size_t i = 0; i < vecs.size(); ++i) Define(vecs[i].result, homes[i]);
    const bool makes_a_trip = ranges.Of(loop.begin).highest < ranges.Of(loop.end).lowest;
    for (const op::Carry& carry : accumulators) cube_.EndLoop(carry, makes_a_trip);
  }

  // As if all at once: one carry's next value may be what another's home still holds.
  void HandOn(const std::vector<op::Carry>& carries, const std::vector<Vec>& homes) {
    std::vector<Vec> nexts;
    for (const op::Carry& carry : carries) {
      const Vec next = Materialized(lanes(carry.next).wide);
      const TileId owner = out_.body().OwnerOf(TileOf(next));
      nexts.push_back(std::ranges::count(homes, owner, TileOf) > 0 ? Copy(next) : next);
    }
    for (size_t i = 0; i < nexts.size(); ++i) CopyInto(homes[i], nexts[i]);
  }

  Indirection IndirectionOf(const op::Load& load) {
    const TileType& type = kernel_.type(*load.ids);
    const TileId ids = TileOf(lanes(*load.ids).wide);
    int64_t row_step = type.rows == 1 ? 0 : IsHeldTransposed(type) ? 1 : out_[ids].cols;
    int64_t col_step = type.cols == 1 ? 0 : 1;
    if (IsHeldTransposed(kernel_.type(load.result))) std::swap(row_step, col_step);
    return {ids, row_step, col_step, scope_[load.id_stride], *load.id_limit.value_or(0).constant()};
  }

  void Lower(const op::Load& load) {
    if (!IsVec(load.result)) return cube_.Load(load);
    if (load.format && side_)
      return scope_.Fail(Refused("an epilogue decodes no weights; do that in a kernel of its own"));
    if (load.format) return Define(load.result, LoadDequantized(scope_, load));
    std::optional<Indirection> ids;
    if (load.ids) ids = IndirectionOf(load);
    const Vec stored = LoadVec(out_, scope_.NameOf(load),
                               AsHeld(load.result, scope_.WindowOf(load.from, load.result)),
                               HeldExtent(load.result), ids);
    lanes_[load.result] = VecValue::FromStored(dtype(load.result), stored);
  }

  void Lower(const op::Store& store) {
    if (!IsVec(store.tile)) return cube_.Store(store);
    const Vec stored = lanes(store.tile).Stored();
    Window to = AsHeld(store.tile, scope_.WindowOf(store.to, store.tile));
    to.type = stored.type;  // Codes go to a buffer of bytes.
    StoreVec(to, stored);
  }

  void Lower(const op::Splat& splat) {
    if (!IsVec(splat.result)) return cube_.Zero(splat.result);
    const Extent extent = HeldExtent(splat.result);
    if (const auto* index = std::get_if<ir::tile::Index>(&splat.value)) {
      lanes_[splat.result] = SplatIndex(out_, scope_[*index], dtype(splat.result), extent);
    } else {
      Define(splat.result, {&out_, extent, Type::kF32, Vec::kScalar, std::get<float>(splat.value)});
    }
  }

  void Lower(const op::Iota& iota) {
    const Extent extent = HeldExtent(iota.result);
    const Part part = scope_.PartOf(iota.result);
    const Expr first = scope_[iota.start] + part.row + part.col;
    Define(iota.result, CountingRow(out_, first, extent.cols, extent.valid_cols));
  }

  void Lower(const op::Broadcast& broadcast) {
    const TileType& from = kernel_.type(broadcast.tile);
    const TileType& to = kernel_.type(broadcast.result);
    const Vec& x = lanes(broadcast.tile).wide;
    const Extent extent = HeldExtent(broadcast.result);
    if (x.kind == Vec::kScalar || (from.rows == to.rows && from.cols == to.cols)) {
      Define(broadcast.result, {&out_, extent, x.type, x.kind, x.source});
    } else if (from.rows == 1 && from.cols == 1) {
      Define(broadcast.result, BroadcastLane(x, extent));
    } else {
      const Vec::Kind kind = from.cols == 1 ? Vec::kColumn : Vec::kRow;
      Define(broadcast.result, {&out_, extent, x.type, kind, TileOf(x)});
    }
  }

  void Lower(const op::Narrow& narrow) {
    if (!IsVec(narrow.result)) return cube_.Narrow(narrow);
    const Vec& x = lanes(narrow.tile).wide;
    const Extent extent = HeldExtent(narrow.result);
    const TileId view = out_.WithValid(TileOf(x), extent.valid_rows, extent.valid_cols);
    Define(narrow.result, {&out_, extent, x.type, Vec::kTile, view});
  }

  void Lower(const op::Map& map) {
    if (side_ && ir::IsQuantized(dtype(map.result))) {
      return scope_.Fail(Refused("an epilogue makes no codes; store bf16 for the next kernel"));
    }
    std::vector<VecValue> operands;
    for (Value operand : map.operands) operands.push_back(lanes(operand));
    lanes_[map.result] = Map(map.op, operands, dtype(map.result));
  }

  void Lower(const op::Lookup& lookup) {
    lanes_[lookup.result] = LookUp(lookup.table, lanes(lookup.tile));
  }

  void Lower(const op::Reduce& reduce) {
    const VecValue& x = lanes(reduce.tile);
    lanes_[reduce.result] =
        kernel_.type(reduce.tile).cols == 1 ? x : Reduce(reduce.op, x, nans_.contains(reduce.tile));
  }

  void Lower(const op::Collapse&) {
    scope_.Fail(Refused("a tile cannot steer a core; store it, and read it in the next kernel"));
  }

  void Lower(const op::Argsort&) {
    scope_.Fail(Refused("a core cannot sort a tile; store the keys, and sort them as scalars"));
  }

  void Lower(const op::Scan& scan) {
    const VecValue& x = lanes(scan.tile);
    lanes_[scan.result] = kernel_.type(scan.tile).cols == 1 ? x : Scan(x);
  }

  void Lower(const op::Mma& mma) { cube_.Multiply(mma); }

  void Lower(const op::Move& move) {
    if (!IsVec(move.tile) && !IsVec(move.result)) return cube_.Move(move);
    scope_.Fail(Refused("only an accumulator can move between the cube and a vector core; store ",
                        "the tile, and load it in the next kernel"));
  }

  const ir::tile::Kernel& kernel_;
  std::optional<Core> side_;
  int64_t strip_lanes_;
  Emitter out_;
  Scope scope_;
  Cube cube_;
  ir::tile::ValueMap<std::optional<VecValue>> lanes_;
  std::set<Value> nans_;
  std::vector<VariableId> starts_;
  int loop_depth_ = 0;
};

absl::Status CheckAllowed(Chip chip, const Body& body, const Instruction& instruction) {
  const Type type = DataType(body, instruction);
  // A conversion is only ever taken from the list.
  if (instruction.op == Op::kConvert || Allows(chip, instruction.op, type)) return absl::OkStatus();
  if (instruction.op == Op::kDiv) {
    return Refused(Name(chip), " cannot divide i64; divide cast(x, i32) by an i32 instead");
  }
  return Refused(Name(chip), " has no ", Info(instruction.op).name, " of ", Name(type),
                 "; cast the operands to one of: ", AllowedTypes(chip, instruction.op));
}

}  // namespace

absl::StatusOr<std::vector<Task>> Legalize(Chip chip, const ir::tile::Kernel& kernel,
                                           const Options& options, int64_t strip_lanes) {
  std::vector<std::optional<Core>> sides = {std::nullopt};
  if (HasHandover(kernel, kernel.body)) sides = {Core::kCube, Core::kVector};
  std::vector<Task> tasks;
  for (const std::optional<Core> side : sides) {
    TJ_ASSIGN_OR_RETURN(Task task, Legalizer(chip, kernel, side, options, strip_lanes).Run());
    EliminateDeadCode(task.body);
    absl::Status status;
    ForEachStatement(task.body.statements, [&](const Statement& statement) {
      const auto* instruction = std::get_if<Instruction>(&statement.what);
      if (instruction && status.ok()) status = CheckAllowed(chip, task.body, *instruction);
    });
    TJ_RETURN_IF_ERROR(status);
    tasks.push_back(std::move(task));
  }
  return tasks;
}

}  // namespace tilejit::ascend::compile
