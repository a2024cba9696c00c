#include "backends/cpu/rows/row_reader.h"

#include <numeric>

#include "llvm/IR/Module.h"

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/emit/lookup.h"
#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/rows/strided_load.h"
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
    if (type.dtype == DType::kBool)
      wide_truths_[tile] = e_.CreateSExt(value, e_.VectorOf(DType::kI32, 1));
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
  if (load.ids && !source.live) return LoadByIds(load, columns, window);
  Value* first = columns.Row(e_, window.col);
  Value* stride = frame_.Index(load.from.col_stride);
  if (source.live) {
    first = e_.CreateSelect(source.live, first, ZeroPage());
    if (load.from.col_stride != 1) stride = e_.CreateSelect(source.live, stride, e_.Int(0));
  }
  return LoadStrided(e_, dtype, window.lanes, first, stride);
}

// Each lane has an id of its own. The ids pass through the stack, which costs less than extracting
// each from its vector.
Value* RowReader::LoadByIds(const op::Load& load, const Rows& columns, Window& window) {
  const DType dtype = frame_.type(load.result).dtype;
  const Lanes ids(e_, Get(*load.ids, window));
  Value* parked = e_.StackBytes(int64_t{window.lanes} * kWordBytes);
  // With a limit, element 0 exists, and can be read in place of none.
  e_.Store(load.id_limit ? ids.AtLeast(0) : ids, parked);
  LlvmValues addresses;
  for (int lane = 0; lane < window.lanes; ++lane) {
    Value* id = e_.CreateSExt(
        e_.CreateLoad(e_.getInt32Ty(), e_.At(parked, lane * kWordBytes), /*isVolatile=*/true),
        e_.getInt64Ty());
    const Rows choices{columns.Row(e_, e_.Add(window.col, lane)),
                       frame_.Bytes(load.id_stride, dtype)};
    Value* address = choices.Row(e_, id);
    addresses.push_back(
        load.id_limit ? address : e_.CreateSelect(e_.CreateIsNotNeg(id), address, ZeroPage()));
  }
  const DType stored = dtype == DType::kBool ? DType::kU8 : dtype;
  Value* values =
      e_.CreateSelect(ids.Below(0), e_.Zeros(stored, window.lanes), e_.Gather(stored, addresses));
  return EmitCast(e_, values, stored, dtype);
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
    Value* along = frame_.type(tile).rows > 1 ? row_ : window.col;
    return e_.CreateAdd(from_index(e_.CreateAdd(frame_.Index(iota->start), along)),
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
  // A broadcast, a move or a narrowing: the same values. LLVM would repeat a single truth with a
  // dozen shifts of a mask, and do so inside the loop.
  if (const auto wide = wide_truths_.find(tiles[0]); wide != wide_truths_.end() && lanes > 1)
    return Lanes(e_, e_.Repeat(wide->second, lanes)).Below(0);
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
  const auto narrower = [&](int step) {
    // Of a constant width, only the steps that it needs get any code.
    return step > lanes ? lanes : step <= 4 ? 1 : cols.constant() ? step / 2 : 4;
  };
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
