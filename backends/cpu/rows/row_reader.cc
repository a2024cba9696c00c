#include "backends/cpu/rows/row_reader.h"

#include <numeric>

#include "llvm/IR/Module.h"

#include "backends/cpu/emit/lookup.h"
#include "backends/cpu/emit/scalar_ops.h"
#include "ir/support/overloaded.h"

namespace tilejit::cpu {
namespace {

namespace op = tile::op;
using ir::DType;
using llvm::Value;

// The widest load: four vectors of i64.
constexpr int kZeroPageBytes = 512;
// A sum over a box of this width has one order, whatever is known about its length.
constexpr int64_t kLongRow = 256;

}  // namespace

RowReader::RowReader(Frame& frame, std::vector<tile::Value> tiles, Value* row)
    : frame_(frame), e_(frame.emitter()), roots_(std::move(tiles)), row_(row) {
  for (tile::Value tile : roots_) Prepare(tile);
}

void RowReader::Prepare(tile::Value tile) {
  if (!sources_.try_emplace(tile).second) return;
  const tile::TileType& type = frame_.type(tile);
  Value* row = type.rows == 1 ? e_.Int(0) : row_;
  if (const std::optional<Rows>& stored = frame_.stored(tile)) {
    sources_[tile] = {stored->Row(e_, row)};
  } else {
    const tile::Op& recipe = frame_.recipe(tile);
    for (tile::Value operand : TileOperands(frame_.kernel(), recipe)) Prepare(operand);
    if (const auto* load = recipe.As<op::Load>()) {
      Source source{frame_.RowsAt(load->from).Row(e_, row)};
      if (load->ids && frame_.type(*load->ids).cols == 1) {
        Value* id = e_.CreateSExt(e_.CreateExtractElement(columns_[*load->ids], uint64_t{0}),
                                  e_.getInt64Ty());
        source = {Rows{source.start, frame_.Bytes(load->id_stride, type.dtype)}.Row(e_, id),
                  e_.CreateIsNotNeg(id)};
      }
      sources_[tile] = source;
    }
  }
  if (type.cols == 1) {
    Window single{e_.Int(0), 1};
    Value* value = Compute(tile, single);
    columns_[tile] = value;
  }
}

LlvmValues RowReader::ReadAll(Value* col, int lanes) {
  Window window{col, lanes};
  LlvmValues all;
  for (tile::Value root : roots_) {
    Value* values = Get(root, window);
    all.push_back(LaneCount(values) == 1 ? e_.Repeat(values, lanes) : values);
  }
  return all;
}

Value* RowReader::Get(tile::Value tile, Window& window) {
  if (const auto column = columns_.find(tile); column != columns_.end()) return column->second;
  if (!window.known.contains(tile)) {
    Value* value = Compute(tile, window);
    window.known[tile] = value;
  }
  return window.known[tile];
}

Value* RowReader::ZeroPage() {
  llvm::Type* type = llvm::ArrayType::get(e_.getInt8Ty(), kZeroPageBytes);
  return e_.module().getOrInsertGlobal("zeros", type, [&] {
    return new llvm::GlobalVariable(e_.module(), type, /*isConstant=*/true,
                                    llvm::GlobalValue::PrivateLinkage,
                                    llvm::Constant::getNullValue(type), "zeros");
  });
}

// A negative id turns the address into that of some zeros, so there is no branch.
Value* RowReader::Load(const op::Load& load, Window& window) {
  const DType dtype = frame_.type(load.result).dtype;
  const Source& source = sources_[load.result];
  const Rows columns{source.start, frame_.Bytes(load.from.col_stride, dtype)};
  const auto guarded = [&](Value* pointer, Value* live) {
    return live ? e_.CreateSelect(live, pointer, ZeroPage()) : pointer;
  };
  const bool id_per_lane = load.ids && !source.live;
  if (!id_per_lane && (load.from.col_stride == 1 || window.lanes == 1)) {
    return e_.Load(dtype, window.lanes, guarded(columns.Row(e_, window.col), source.live));
  }
  if (!load.ids && load.from.col_stride == 2) {
    // The two loads overlap by a lane, so that the second ends at the last element.
    const int lanes = window.lanes;
    Value* first = columns.Row(e_, window.col);
    Value* low = e_.Load(dtype, lanes, first);
    Value* high = e_.Load(dtype, lanes, e_.At(first, (lanes - 1) * ByteSize(dtype)));
    return e_.Shuffle(low, high, lanes, [&](int lane) { return 2 * lane + (2 * lane >= lanes); });
  }
  Value* ids = id_per_lane ? Get(*load.ids, window) : nullptr;
  Value* vector = e_.Zeros(dtype, window.lanes);
  for (int lane = 0; lane < window.lanes; ++lane) {
    Value* pointer = columns.Row(e_, e_.Add(window.col, lane));
    Value* live = source.live;
    if (ids) {
      Value* id = e_.CreateSExt(e_.CreateExtractElement(ids, lane), e_.getInt64Ty());
      pointer = Rows{pointer, frame_.Bytes(load.id_stride, dtype)}.Row(e_, id);
      live = e_.CreateIsNotNeg(id);
    }
    Value* element =
        e_.CreateExtractElement(e_.Load(dtype, 1, guarded(pointer, live)), uint64_t{0});
    vector = e_.CreateInsertElement(vector, element, lane);
  }
  return vector;
}

Value* RowReader::Compute(tile::Value tile, Window& window) {
  const DType dtype = frame_.type(tile).dtype;
  const int lanes = window.lanes;
  if (frame_.stored(tile)) {
    return e_.Load(dtype, lanes, e_.At(sources_[tile].start, window.col, ByteSize(dtype)));
  }
  const auto from_index = [&](Value* index) {
    return e_.Repeat(EmitCast(e_, e_.CreateVectorSplat(1, index), DType::kI64, dtype), lanes);
  };
  const tile::Op& recipe = frame_.recipe(tile);
  if (const auto* load = recipe.As<op::Load>()) return Load(*load, window);
  if (const auto* splat = recipe.As<op::Splat>()) {
    return Match(
        splat->value, [&](tile::Index index) { return from_index(frame_.Index(index)); },
        [&](float real) -> Value* {
          return llvm::ConstantFP::get(e_.VectorOf(dtype, lanes), real);
        });
  }
  if (const auto* iota = recipe.As<op::Iota>()) {
    std::vector<uint32_t> steps(lanes);
    std::iota(steps.begin(), steps.end(), 0);
    return e_.CreateAdd(from_index(e_.CreateAdd(frame_.Index(iota->start), window.col)),
                        llvm::ConstantDataVector::get(e_.getContext(), steps));
  }
  const std::vector<tile::Value> tiles = TileOperands(frame_.kernel(), recipe);
  LlvmValues operands;
  for (tile::Value operand : tiles) operands.push_back(Get(operand, window));
  if (const auto* map = recipe.As<op::Map>()) {
    return EmitScalarOp(e_, map->op, operands, frame_.type(tiles.back()).dtype, dtype);
  }
  if (const auto* lookup = recipe.As<op::Lookup>())
    return LookUpWords(e_, lookup->table, operands[0]);
  // A broadcast, a move or a narrowing: the same values.
  return frame_.type(tiles[0]).cols == 1 ? e_.Repeat(operands[0], lanes) : operands[0];
}

LlvmValues ForEachVector(Frame& frame, tile::Index cols, const VectorLoop& loop) {
  Emitter& e = frame.emitter();
  const tile::Range range = frame.RangeOf(cols);
  // More vectors a trip hide latency, but would lengthen a tail, or need a loop of their own.
  const int lanes = e.isa().lanes;
  const bool is_long = loop.most_vectors > 2 && range.highest >= kLongRow;
  int widest = loop.most_vectors * lanes;
  while (!is_long && widest > lanes && range.multiple % widest != 0) widest /= 2;
  const auto narrower = [&](int step) { return step > lanes ? lanes : step > 4 ? 4 : 1; };
  while (widest > 1 && range.highest < std::min(widest, lanes)) widest = narrower(widest);

  Value* end = frame.Index(cols);
  Value* done = e.Int(0);
  LlvmValues carried = loop.start(widest);
  for (int step = widest;; step = narrower(step)) {
    const bool is_last = range.multiple % step == 0;
    Value* stop = is_last ? end : e.RoundDown(end, step);
    carried = e.Loop(
        std::exchange(done, stop), stop, step, carried,
        [&](Value* col, LlvmValues so_far) { return loop.body(col, step, std::move(so_far)); });
    if (is_last) return carried;
  }
}

void ForEachVector(Frame& frame, tile::Index cols, absl::FunctionRef<void(Value*, int)> body) {
  ForEachVector(frame, cols,
                {.most_vectors = 2,
                 .start = [](int) { return LlvmValues(); },
                 .body =
                     [&](Value* col, int lanes, LlvmValues none) {
                       body(col, lanes);
                       return none;
                     }});
}

}  // namespace tilejit::cpu
