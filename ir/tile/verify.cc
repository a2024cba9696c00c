#include "ir/tile/verify.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "ir/formats/weight_format.h"
#include "ir/support/status.h"
#include "ir/tile/pitch.h"
#include "ir/tile/ranges.h"
#include "ir/tile/structure.h"
#include "ir/tile/syntax.h"
#include "ir/tile/text.h"

namespace tilejit::ir::tile {
namespace {

constexpr int64_t kMaxBoxSide = 1 << 20;
constexpr size_t kMaxTableSize = 4096;

bool IsArithmetic(DType dtype) { return dtype == DType::kF32 || IsSignedInteger(dtype); }

bool HasBitOps(DType dtype) { return IsSignedInteger(dtype) && dtype != DType::kI64; }

bool SharesBits(DType a, DType b) {
  const auto as_integer = [](DType dtype) {
    return dtype == DType::kF32 ? DType::kI32 : dtype == DType::kF16 ? DType::kI16 : dtype;
  };
  return as_integer(a) == as_integer(b) && HasBitOps(as_integer(a)) && ByteSize(a) > 1;
}

bool IsOnIndices(ScalarOp op) {
  const ScalarOpInfo& info = Info(op);
  return op == ScalarOp::kCast || op == ScalarOp::kAnd || op == ScalarOp::kOr ||
         info.kind == ScalarKind::kComparison || info.kind == ScalarKind::kSelect ||
         (info.kind == ScalarKind::kArithmetic && info.arity == 2);
}

// The type of the buffer that holds a tensor.
DType StoredAs(DType dtype) { return IsQuantized(dtype) ? DType::kU8 : dtype; }

bool SameRows(const TileType& a, const TileType& b) {
  return a.rows == b.rows && a.valid_rows == b.valid_rows;
}
bool SameCols(const TileType& a, const TileType& b) {
  return a.cols == b.cols && a.valid_cols == b.valid_cols;
}
bool SameShape(const TileType& a, const TileType& b) { return SameRows(a, b) && SameCols(a, b); }
bool IsRow(const TileType& type) { return type.rows == 1 && type.valid_rows == 1; }
bool IsColumn(const TileType& type) { return type.cols == 1 && type.valid_cols == 1; }
bool BroadcastsTo(const TileType& from, const TileType& to) {
  return (IsRow(from) || SameRows(from, to)) && (IsColumn(from) || SameCols(from, to));
}

bool SpaceHolds(Space space, Layout layout) {
  switch (space) {
    case Space::kVec:
      return layout == Layout::kRowMajor;
    case Space::kMat:
      return layout == Layout::kNz || layout == Layout::kZn;
    case Space::kLeft:
      return layout == Layout::kRowMajor || layout == Layout::kZz || layout == Layout::kNz;
    case Space::kRight:
      return layout != Layout::kNz && layout != Layout::kZz;
    case Space::kAcc:
      return layout == Layout::kRowMajor || layout == Layout::kNz;
  }
  return false;
}

bool MayBeQuantized(const Op& maker, const TileType& tile) {
  const Space space = tile.space;
  if (maker.As<op::Load>() && space == Space::kRight) return true;
  if (!IsMxElement(tile.dtype)) return false;
  if (maker.As<op::Map>()) return tile.valid_cols == tile.cols && tile.cols % kMxDepth == 0;
  if (maker.As<op::Move>()) return space == Space::kLeft || space == Space::kRight;
  return maker.As<op::Load>() && space == Space::kMat;
}

bool MapTypesFit(ScalarOp op, const std::vector<DType>& operands, DType result) {
  if (std::ranges::any_of(operands, IsQuantized)) return false;
  if (IsQuantized(result)) return op == ScalarOp::kCast && operands[0] == DType::kBF16;
  const auto all_are = [&](DType dtype) {
    return std::ranges::count(operands, dtype) == std::ssize(operands);
  };
  switch (Info(op).kind) {
    case ScalarKind::kArithmetic:
      return IsArithmetic(result) && all_are(result);
    case ScalarKind::kFloat:
      return result == DType::kF32 && all_are(result);
    case ScalarKind::kComparison:
      return result == DType::kBool && IsArithmetic(operands[0]) && all_are(operands[0]);
    case ScalarKind::kLogic:
      return (result == DType::kBool || HasBitOps(result)) && all_are(result);
    case ScalarKind::kShift:
      return HasBitOps(result) && all_are(result);
    case ScalarKind::kSelect:
      return operands == std::vector{DType::kBool, result, result};
    case ScalarKind::kConversion:
      return op == ScalarOp::kCast || SharesBits(result, operands[0]);
  }
  return false;
}

// The second half of Verify: types, extents and pitches.
class TypeChecker {
 public:
  explicit TypeChecker(const Kernel& kernel)
      : kernel_(kernel), ranges_(kernel), pitches_(kernel, ranges_) {}

  std::optional<Violation> Run() {
    Visit(kernel_.body);
    return violation_;
  }

 private:
  const TileType& type(Value value) const { return kernel_.type(value); }

  template <typename... Parts>
  void Require(bool holds, const Parts&... message) {
    if (!holds && !violation_) violation_ = {current_, absl::StrCat(message...)};
  }

  void RequirePitch(Value tile, Pitches::Reader reader) {
    const absl::Status status = pitches_.IsCompact(tile, reader).status();
    Require(status.ok(), status.message());
  }

  void RequireVec(Value tile) {
    Require(type(tile).space == Space::kVec, "this op works on vec tiles; move the tile first");
  }

  void CheckExtent(absl::string_view axis, Index valid, int64_t box) {
    Require(box >= 1 && box <= kMaxBoxSide, "a box has 1 to ", kMaxBoxSide, " ", axis);
    const Range range = ranges_.Of(valid);
    Require(range.lowest >= 0 && range.highest <= box, "the valid ", axis, " may be ",
            range.lowest < 0 ? range.lowest : range.highest, ", outside the box of ", box,
            "; clamp them with min and max");
  }

  void CheckType(const TileType& tile) {
    CheckExtent("rows", tile.valid_rows, tile.rows);
    CheckExtent("columns", tile.valid_cols, tile.cols);
    Require(SpaceHolds(tile.space, tile.layout), "no target has this layout in this space");
    Require(
        !IsQuantized(tile.dtype) || MayBeQuantized(*current_, tile),
        "a tile of a quantized type is loaded straight to the right space, unless it is an operand "
        "of an MX matmul");
    if (tile.space != Space::kAcc) return;
    Require(tile.dtype == DType::kF32 || tile.dtype == DType::kI32, "an accumulator is f32 or i32");
    Require(tile.layout != Layout::kNz || tile.rows % kFractalRows == 0,
            "an nz accumulator's rows must be a multiple of 16; round the box up");
  }

  void CheckAddress(const Address& address, Access access, DType dtype, bool takes_runs = false) {
    Require(!address.runs || (takes_runs && address.runs->rows.constant().value_or(0) > 0),
            "only a plain vec or left tile has its rows in runs, of a positive constant length");
    const BufferDecl& buffer = kernel_.buffers[address.buffer];
    Require(buffer.access == access, "tiles are loaded from 'in' buffers and stored to 'out' ones");
    Require(buffer.dtype == dtype, buffer.name, " holds ", Name(buffer.dtype),
            "; cast the tile instead");
    Require(buffer.sliced == address.slice.has_value(),
            "sliced buffers, and no others, take a slice");
  }

  void CheckScalarAccess(int index, Access forbidden) {
    const BufferDecl& buffer = kernel_.buffers[index];
    Require(IsSignedInteger(buffer.dtype) && !buffer.sliced,
            "read and write work on plain buffers of signed integers; use a tile");
    Require(buffer.access != forbidden, buffer.name, " does not allow this; declare it inout");
  }

  void Check(const op::Symbol&) {}
  void Check(const op::Block&) {}
  void Check(const op::If&) {}
  void Check(const op::Read& read) { CheckScalarAccess(read.buffer, Access::kOut); }
  void Check(const op::Write& write) { CheckScalarAccess(write.buffer, Access::kIn); }

  void Check(const op::Arith& arith) {
    Require(IsOnIndices(arith.op), Info(arith.op).name, " is not an op on indices");
    Require(arith.op != ScalarOp::kDiv || arith.operands[1].constant().value_or(0) > 0,
            "an index is divided only by a positive constant");
  }

  void Check(const op::For& loop) {
    for (const op::Carry& carry : loop.carries) {
      if (!kernel_.IsTile(carry.init)) continue;
      Require(!IsQuantized(type(carry.init).dtype),
              "a loop carries no quantized tile; make it inside");
      for (Value value : {carry.inside, carry.next, carry.result}) {
        Require(type(value) == type(carry.init), "a carry starts as ", PrintType(type(carry.init)),
                " but becomes ", PrintType(type(value)),
                "; give it one type, with its extents computed before the loop");
      }
      // So that inside and after the loop, the pitch is that of the type's own rows.
      RequirePitch(carry.init, Pitches::Reader::kAccumulate);
      RequirePitch(carry.next, Pitches::Reader::kAccumulate);
    }
  }

  void CheckMxScales(const op::Load& load, bool by_rows) {
    Require(load.scales.has_value(), "an MX operand is staged with its scales; add them");
    if (!load.scales) return;
    const BlockScales& scales = *load.scales;
    Require(scales.dtype == DType::kE8M0 && !scales.zeros,
            "an MX operand has e8m0 scales, and no zero points");
    const Index first = by_rows ? scales.first_col : scales.first_row;
    Require(scales.rows == (by_rows ? 1 : kActivationGroup) &&
                scales.cols == (by_rows ? kActivationGroup : 1) &&
                (by_rows ? scales.from.col_stride : scales.from.row_stride) == 1 &&
                ranges_.Of(first).multiple % kActivationGroup == 0 &&
                (by_rows ? type(load.result).cols : type(load.result).rows) % kMxDepth == 0,
            "an MX operand has adjacent scales, one for each ", kActivationGroup,
            " values along K, and a box of whole pairs of them");
  }

  void CheckScales(const op::Load& load, bool by_rows) {
    const BlockScales& scales = *load.scales;
    Require(FormatOf(*load.format).has_separate_scales(), Name(*load.format),
            " takes no separate scales");
    Require(IsScaleType(scales.dtype), "scales are floats, e8m0 or e4m3");
    CheckAddress(scales.from, Access::kIn, StoredAs(scales.dtype));
    if (scales.zeros) {
      const DType dtype = kernel_.buffers[scales.zeros->buffer].dtype;
      Require(IsZeroPointType(dtype), "zero points are floats, i8, i16 or i32");
      CheckAddress(*scales.zeros, Access::kIn, dtype);
    }
    const int64_t lines = (by_rows ? scales.rows : scales.cols).constant().value_or(0);
    const int64_t depth = (by_rows ? scales.cols : scales.rows).constant().value_or(0);
    const Index first = by_rows ? scales.first_col : scales.first_row;
    Require(lines > 0 && depth > 0 && depth % kLeastScaleGroup == 0 &&
                ranges_.Of(first).multiple % kActivationGroup == 0,
            "a scale covers a constant block of whole groups of ", kLeastScaleGroup,
            " values along K");
  }

  static bool IsWeightFormat(DType dtype) {
    return dtype == DType::kI8 || (IsQuantized(dtype) && dtype != DType::kE8M0);
  }

  void CheckQuantized(const op::Load& load) {
    const TileType& tile = type(load.result);
    const DType format = *load.format;
    const bool is_format = IsWeightFormat(format);
    Require(is_format, Name(format), " is not a weight format");
    if (!is_format) return;
    const bool decodes = tile.space == Space::kVec, staged = tile.space == Space::kMat;
    Require(
        decodes ? tile.dtype == DType::kF32 : tile.dtype == format && tile.space != Space::kLeft,
        "a format is decoded to a vec tile of f32, or is the type of a right or a mat tile");
    const bool by_rows = decodes || tile.layout == Layout::kNz;
    const int whole = staged ? kMxDepth : FormatOf(format).unit_values();
    Require((load.packed || (by_rows ? load.from.col_stride : load.from.row_stride) == 1) &&
                !load.ids &&
                ranges_.Of(by_rows ? tile.valid_cols : tile.valid_rows).multiple % whole == 0,
            "each ", by_rows ? "row" : "column", " of ", Name(format),
            " is adjacent bytes that hold a multiple of ", whole, " values");
    Require(!decodes || tile.valid_cols == tile.cols,
            "all the columns of a decoded tile are valid");
    if (load.scales) CheckScales(load, by_rows);
    if (staged) CheckMxScales(load, by_rows);
  }

  void CheckPacked(const op::Load& load) {
    const TileType& result = type(load.result);
    const int64_t rows = load.packed->rows.constant().value_or(0);
    const int64_t cols = load.packed->cols.constant().value_or(0);
    // A cube can also stage some columns of wider blocks.
    const bool is_part = result.space == Space::kMat && result.cols == cols &&
                         load.from.row_stride.constant().value_or(0) > cols;
    Require(rows > 0 && cols > 0 && (load.from.row_stride == cols || is_part) &&
                ranges_.Of(result.valid_rows).multiple % rows == 0 &&
                ranges_.Of(result.valid_cols).multiple % cols == 0,
            "a packed tile is whole blocks of a constant size, adjacent along its rows");
    Require((result.space == Space::kRight || (result.space == Space::kMat && !load.format)) &&
                !load.ids,
            "only the right operand of a matmul can be packed");
  }

  void CheckQuantizedRows(const Address& address, Access access, const TileType& tile,
                          const Quantizing& how) {
    CheckAddress(address, access, DType::kU8);
    CheckQuantizing(tile, how);
    Require(tile.space == Space::kLeft && IsFloat(tile.dtype) && address.col_stride == 1,
            "quantized rows are adjacent bytes, for a left tile of floats");
  }

  void CheckQuantizing(const TileType& left, const Quantizing& how) {
    const int64_t block = how.block.constant().value_or(0);
    Require(IsActivationBlock(block) && ranges_.Of(left.valid_cols).multiple % block == 0 &&
                IsWeightFormat(how.format) && FormatOf(how.format).has_integer_codes(),
            "the left operand is quantized in whole blocks of 32, 64 or 128, and only against ",
            "integer codes");
  }

  void CheckQuantizing(const op::Mma& mma) {
    const Quantizing how{type(mma.right).dtype, *mma.quantize};
    CheckQuantizing(type(mma.left), how);
    const int64_t block = std::max<int64_t>(how.block.constant().value_or(0), 1);
    const auto run = scale_runs_.find(mma.right);
    Require((block == kActivationGroup && !quantized_for_.contains(mma.left)) ||
                run == scale_runs_.end() || run->second % block == 0,
            "the right operand's scales change inside a block of the left's");
  }

  void Check(const op::Load& load) {
    const TileType& result = type(load.result);
    if (load.quantized_for) {
      CheckQuantizedRows(load.from, Access::kIn, result, *load.quantized_for);
      Require(!load.ids || (kernel_.IsTile(*load.ids) && IsColumn(type(*load.ids))),
              "quantized rows have one id each");
      quantized_for_[load.result] = *load.quantized_for;
    } else {
      CheckAddress(load.from, Access::kIn, StoredAs(load.format.value_or(result.dtype)),
                   !load.format && (result.space == Space::kVec || result.space == Space::kLeft));
    }
    Require(load.format || (!load.scales && !IsQuantized(result.dtype)),
            "a quantized tile, or one with scales, is loaded 'as' its format");
    if (load.format) CheckQuantized(load);
    if (load.format && result.dtype == DType::kI8) dequantized_.insert(load.result);
    if (load.scales) {
      scale_runs_[load.result] = std::gcd(load.scales->rows.constant().value_or(1),
                                          ranges_.Of(load.scales->first_row).multiple);
    }
    if (load.packed) CheckPacked(load);
    Require(result.space != Space::kAcc, "an accumulator starts as a splat of 0, not as a load");
    if (!load.ids) return;
    RequireVec(*load.ids);
    Require(!load.id_limit || load.id_limit->constant().value_or(0) > 0,
            "the ids' limit must be a positive constant");
    Require(type(*load.ids).dtype == DType::kI32 && BroadcastsTo(type(*load.ids), result),
            "the ids must be an i32 tile that broadcasts to the result");
  }

  void Check(const op::Store& store) {
    if (store.quantized_for) {
      return CheckQuantizedRows(store.to, Access::kOut, type(store.tile), *store.quantized_for);
    }
    const bool quantized = IsQuantized(type(store.tile).dtype);
    CheckAddress(store.to, Access::kOut, quantized ? DType::kU8 : type(store.tile).dtype,
                 !quantized && type(store.tile).space == Space::kVec);
    Require(!quantized || store.to.col_stride == 1, "a row of codes is adjacent bytes");
    if (type(store.tile).space != Space::kAcc) RequireVec(store.tile);
    Require(!store.adds || type(store.tile).layout == Layout::kNz,
            "only a cube's accumulator can be added to memory");
    RequirePitch(store.tile, Pitches::Reader::kStore);
  }

  void Check(const op::Splat& splat) {
    const TileType& result = type(splat.result);
    const auto* index = std::get_if<Index>(&splat.value);
    Require(index || result.dtype == DType::kF32, "a float fills only an f32 tile; cast it");
    Require(result.space == Space::kVec || (result.space == Space::kAcc && index && *index == 0),
            "a splat makes a vec tile, or an accumulator of 0");
  }

  void Check(const op::Iota& iota) {
    RequireVec(iota.result);
    const TileType& result = type(iota.result);
    Require(result.dtype == DType::kI32 && (IsRow(result) || IsColumn(result)),
            "an iota is one row of i32, or one column; broadcast it");
  }

  void Check(const op::Broadcast& broadcast) {
    const TileType& result = type(broadcast.result);
    RequireVec(broadcast.tile);
    RequireVec(broadcast.result);
    Require(
        type(broadcast.tile).dtype == result.dtype && BroadcastsTo(type(broadcast.tile), result),
        "a broadcast keeps the type, and widens only axes of size 1");
  }

  void Check(const op::Narrow& narrow) {
    TileType expected = type(narrow.tile);
    const TileType& result = type(narrow.result);
    Require(ranges_.AtMost(result.valid_rows, expected.valid_rows) &&
                ranges_.AtMost(result.valid_cols, expected.valid_cols),
            "the new extents may exceed the old, and expose undefined lanes; take their min");
    expected.valid_rows = result.valid_rows;
    expected.valid_cols = result.valid_cols;
    Require(result == expected, "narrow changes only the valid extents");
  }

  void Check(const op::Map& map) {
    RequireVec(map.result);
    std::vector<DType> dtypes;
    for (Value operand : map.operands) {
      RequireVec(operand);
      Require(SameShape(type(operand), type(map.result)), "an operand is ",
              PrintType(type(operand)), "; broadcast or narrow it to the result's box and extents");
      dtypes.push_back(type(operand).dtype);
    }
    Require(MapTypesFit(map.op, dtypes, type(map.result).dtype), Info(map.op).name,
            " is not defined on these types; cast the operands");
  }

  void Check(const op::Lookup& lookup) {
    RequireVec(lookup.tile);
    Require(type(lookup.tile).dtype == DType::kI32 && type(lookup.result) == type(lookup.tile),
            "a look-up takes a tile of i32, and gives one of the same type");
    Require(std::has_single_bit(lookup.table.size()) && lookup.table.size() <= kMaxTableSize,
            "a table's size is a power of two, up to ", kMaxTableSize);
  }

  void Check(const op::Reduce& reduce) {
    const TileType& source = type(reduce.tile);
    const TileType& result = type(reduce.result);
    RequireVec(reduce.tile);
    RequireVec(reduce.result);
    Require(
        reduce.op == ScalarOp::kAdd || reduce.op == ScalarOp::kMax || reduce.op == ScalarOp::kMin,
        "a reduction is add, max or min");
    Require(IsArithmetic(source.dtype) && source.dtype == result.dtype,
            "a reduction keeps its type, which is f32 or a signed integer; cast first");
    Require(SameRows(source, result) && IsColumn(result),
            "a reduction gives one column, with the valid rows of its source");
    Require(ranges_.AtMost(1, source.valid_cols), "the rows may be empty; skip empty tiles");
  }

  void Check(const op::Collapse& collapse) {
    const TileType& source = type(collapse.tile);
    RequireVec(collapse.tile);
    Require((collapse.op == ScalarOp::kMax || collapse.op == ScalarOp::kMin) &&
                source.dtype == DType::kI32 && IsColumn(source),
            "an index is the max or the min of one column of i32; reduce the rows first");
    Require(ranges_.AtMost(1, source.valid_rows), "the column may be empty; skip empty tiles");
  }

  void Check(const op::Scan& scan) {
    const TileType& source = type(scan.tile);
    RequireVec(scan.tile);
    Require(IsArithmetic(source.dtype) && ByteSize(source.dtype) >= 4,
            "a scan sums f32, i32 or i64; cast first");
    Require(type(scan.result) == source, "a scan keeps its tile's type");
  }

  void Check(const op::Argsort& sort) {
    const TileType& source = type(sort.tile);
    RequireVec(sort.tile);
    Require(source.dtype == DType::kI32 && source.valid_cols == source.cols,
            "an argsort orders whole rows of i32; make keys, in a box of the rows' width");
    Require(type(sort.result) == source, "an argsort keeps its tile's type");
  }

  void Check(const op::Mma& mma) {
    const TileType& acc = type(mma.acc);
    const TileType& left = type(mma.left);
    const TileType& right = type(mma.right);
    Require(acc.space == Space::kAcc && left.space == Space::kLeft && right.space == Space::kRight,
            "the operands live in acc, left and right, in that order; move them there");
    Require(type(mma.result) == acc, "the result has the accumulator's type");
    const bool has_format = IsQuantized(right.dtype) || dequantized_.contains(mma.right);
    const bool converts = IsFloat(acc.dtype) && IsSignedInteger(right.dtype);
    for (DType dtype : {left.dtype, has_format || converts ? DType::kF32 : right.dtype}) {
      Require(IsFloat(acc.dtype) ? IsFloat(dtype) || IsQuantized(dtype)
                                 : IsSignedInteger(dtype) && ByteSize(dtype) <= 4,
              "floats accumulate in f32, and i8, i16 and i32 in i32");
    }
    Require(!mma.quantize || has_format, "the left operand is quantized only against a format");
    if (mma.quantize) CheckQuantizing(mma);
    Require(SameRows(left, acc), "the cube writes the accumulator at the pitch of the left ",
            "operand's valid rows; give both the same box rows and valid rows, counted once before "
            "any loop over K");
    Require(SameCols(right, acc), "the right operand and the accumulator need the same columns");
    Require(left.cols == right.rows && left.valid_cols == right.valid_rows,
            "the left operand's columns must be the right operand's rows");
    RequirePitch(mma.acc, Pitches::Reader::kAccumulate);
  }

  void Check(const op::Move& move) {
    TileType source = type(move.tile);
    const TileType& result = type(move.result);
    if (move.first_col) {
      const Range first = ranges_.Of(*move.first_col);
      Require(source.space == Space::kMat && source.layout == Layout::kNz &&
                  !IsQuantized(source.dtype) && result.space == Space::kLeft && first.lowest >= 0 &&
                  first.highest <= source.cols - result.cols,
              "only a left operand can take some columns, from inside the box of a mat nz tile");
      std::tie(source.cols, source.valid_cols) = std::tie(result.cols, result.valid_cols);
    }
    Require(source.dtype == result.dtype && SameShape(source, result),
            "a move keeps the type, the box and the valid extents");
    Require(result.space != Space::kAcc, "only the cube writes accumulators; repeat the matmul");
    RequirePitch(move.tile,
                 result.space == Space::kVec ? Pitches::Reader::kStore : Pitches::Reader::kMove);
  }

  void Visit(const Region& region) {
    for (const Op& op : region) {
      current_ = &op;
      for (Value operand : TileOperands(kernel_, op)) {
        const auto format = quantized_for_.find(operand);
        const auto* mma = op.As<op::Mma>();
        Require(format == quantized_for_.end() ||
                    (mma && mma->quantize &&
                     Quantizing{type(mma->right).dtype, *mma->quantize} == format->second),
                "quantized rows only meet the format and the block that they were quantized for");
      }
      std::visit(
          [this](const auto& kind) {
            if constexpr (requires { kind.result; }) {
              if (kernel_.IsTile(kind.result)) CheckType(type(kind.result));
            }
            Check(kind);
          },
          op.kind);
      if (const Region* body = BodyOf(op)) Visit(*body);
    }
  }

  const Kernel& kernel_;
  const Ranges ranges_;
  const Pitches pitches_;
  std::set<Value> dequantized_;          // The tiles of i8 that are loaded as a format.
  std::map<Value, int64_t> scale_runs_;  // So many rows of a right tile share their scales.
  std::map<Value, Quantizing> quantized_for_;
  const Op* current_ = nullptr;
  std::optional<Violation> violation_;
};

// "file:line: kernel name: op: ", or as much of it as is known.
std::string Where(absl::string_view file, const Kernel& kernel, const Op* op) {
  std::string where = file.empty() ? "" : absl::StrCat(file, ":");
  if (op && op->line > 0) absl::StrAppend(&where, op->line, ":");
  absl::StrAppend(&where, where.empty() ? "" : " ", "kernel ", kernel.name, ": ");
  if (op && !op->As<op::Arith>()) absl::StrAppend(&where, kOpNames[op->kind.index()], ": ");
  return where;
}

}  // namespace

absl::Status Verify(const Module& module, absl::string_view file) {
  for (const Kernel& kernel : module.kernels) {
    std::optional<Violation> violation = CheckStructure(module, kernel);
    if (!violation) violation = TypeChecker(kernel).Run();
    if (violation) return Refused(Where(file, kernel, violation->op), violation->message);
  }
  return absl::OkStatus();
}

}  // namespace tilejit::ir::tile
