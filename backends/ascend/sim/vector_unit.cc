#include <algorithm>
#include <numeric>
#include <type_traits>

#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/costs.h"
#include "backends/ascend/sim/lanes.h"
#include "backends/ascend/sim/units.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {
namespace {

// The lanes of `values` that start at `first`, `step` apart.
template <typename T>
Values<T> Strided(const Values<T>& values, int64_t first, int64_t step, int64_t count) {
  Values<T> picked(count);
  for (int64_t i = 0; i < count; ++i) {
    picked.numbers[i] = values.numbers[first + i * step];
    picked.poison[i] = values.poison[first + i * step];
  }
  return picked;
}

// One vector instruction, on data whose numbers are Ts.
template <typename T>
class VectorStep {
 public:
  VectorStep(CoreState& core, const Instruction& instruction)
      : core_(core),
        instruction_(instruction),
        op_(instruction.op),
        type_(DataType(core.body(), instruction)),
        result_(tile(0)) {}

  absl::Status Run() {
    const Form form = Info(op_).form;
    shape_ = DrivingShape(core_, instruction_);
    TJ_RETURN_IF_ERROR(CheckOperands());
    TJ_RETURN_IF_ERROR(Dispatch(form));
    if (Info(op_).roles.back() != Role::kScratch) return absl::OkStatus();
    const LiveTile& scratch = tile(operands() - 1);
    TJ_ASSIGN_OR_RETURN(const Surface box, core_.Write(Space::kUb, scratch.grid(), scratch.box()));
    Poison(box);
    return absl::OkStatus();
  }

 private:
  int operands() const { return static_cast<int>(instruction_.operands.size()); }
  const LiveTile& tile(int i) const { return core_[instruction_.tile(i)]; }

  // The type that the library's template demands of an operand, if it demands one.
  std::optional<Type> DemandedType(int i) const {
    const Form form = Info(op_).form;
    if (Info(op_).roles[i] == Role::kScratch || form == Form::kConvert) return std::nullopt;
    if ((form == Form::kCompare && i == 0) || (form == Form::kSelect && i == 1)) return Type::kU8;
    return form == Form::kGather && i == 2 ? Type::kI32 : type_;
  }

  bool MayBeColumn(int i) const {
    const Form form = Info(op_).form;
    return (form == Form::kRowReduce && i == 0) ||
           (form == Form::kRowExpand && i == (op_ == Op::kRowExpand ? 1 : 2));
  }

  absl::Status CheckOperands() const {
    for (int i = 0; i < operands(); ++i) {
      if (!std::holds_alternative<TileId>(instruction_.operands[i])) continue;
      const Tile& type = *tile(i).type;
      const bool column = type.layout == Layout::kDN && type.cols == 1 && MayBeColumn(i);
      if (type.space != Space::kUb || (type.layout != Layout::kND && !column) ||
          DemandedType(i).value_or(type.type) != type.type) {
        return Fault("the chip has no such instruction on ", type.name);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Dispatch(Form form) {
    switch (form) {
      case Form::kCopy:
        return Move(tile(1).grid(), shape_);
      case Form::kElementwise:
        return op_ == Op::kAnd || op_ == Op::kOr ? Bitwise() : Elementwise();
      case Form::kIota:
        return Iota();
      case Form::kConvert:
        return ConvertTile();
      case Form::kCompare:
        return Compare();
      case Form::kSelect:
        return Select();
      case Form::kRowReduce:
      case Form::kColReduce:
        return Reduce(form == Form::kRowReduce);
      case Form::kRowExpand:
      case Form::kColExpand:
        return Expand(form == Form::kRowExpand);
      case Form::kGather:
        return Gather();
      case Form::kTranspose:
        return Move(tile(1).grid().Transposed(), {shape_.cols, shape_.rows});
      case Form::kLoad:
      case Form::kStore:
      case Form::kMatmul:
      case Form::kHandover:
        break;
    }
    return Bug(Info(op_).name, " is no vector instruction");
  }

  absl::StatusOr<Surface> Source(int i, Shape shape) {
    return core_.Read(Space::kUb, tile(i).grid(), shape);
  }

  // The library writes some results in whole blocks, and a2a3's handles bytes in pairs.
  int64_t ColumnsWrittenAtOnce() const {
    const bool a2a3 = core_.chip() == Chip::kA2A3;
    const bool copies =
        op_ == Op::kMove || op_ == Op::kColExpand || Info(op_).form == Form::kColReduce;
    if (op_ == Op::kTranspose || (a2a3 && copies)) return result_.unit().cols;
    return a2a3 && ByteSize(type_) == 1 && op_ != Op::kConvert ? 2 : 1;
  }

  // Whatever is written beyond `shape` is poison.
  absl::StatusOr<Surface> Result(Shape shape) {
    const int64_t spilled = RoundUp(shape.cols, ColumnsWrittenAtOnce()) - shape.cols;
    TJ_ASSIGN_OR_RETURN(Surface result, core_.Write(Space::kUb, result_.grid(),
                                                    {shape.rows, shape.cols + spilled}));
    if (spilled > 0) {
      Poison({result.grid.From(0, shape.cols), {shape.rows, spilled}, result.data, result.poison});
    }
    result.shape = shape;
    return result;
  }

  // A source that may be exactly the result. Any other overlap shows as a race with itself.
  absl::StatusOr<Surface> SourceOrResult(int i, const Surface& result) {
    return tile(i).grid() == result.grid ? result : Source(i, result.shape);
  }

  Values<T> Splat(int i) {
    Values<T> values(shape_.rows * shape_.cols);
    if constexpr (std::is_same_v<T, float>) {
      std::ranges::fill(values.numbers, std::get<float>(instruction_.operands[i]));
    } else {
      std::ranges::fill(values.numbers, core_.Evaluate(std::get<Expr>(instruction_.operands[i])));
    }
    if (type_ == Type::kF32) return values;
    // The scalar is first narrowed to the tiles' type.
    Cell cell(type_);
    Encode(values, cell.surface());
    std::ranges::fill(values.numbers, Decode<T>(cell.surface()).numbers[0]);
    return values;
  }

  // Operand i, which is a scalar or a tile.
  absl::StatusOr<Values<T>> VecValue(int i, const Surface& result) {
    if (Info(op_).roles[i] == Role::kScalar) return Splat(i);
    TJ_ASSIGN_OR_RETURN(const Surface source, SourceOrResult(i, result));
    return Decode<T>(source);
  }

  absl::Status Move(const Grid& grid, Shape shape) {
    TJ_ASSIGN_OR_RETURN(const Surface from, core_.Read(Space::kUb, grid, shape));
    TJ_ASSIGN_OR_RETURN(const Surface to, Result(shape));
    Copy(from, to);
    return absl::OkStatus();
  }

  absl::Status Elementwise() {
    if (op_ == Op::kFill && core_.chip() == Chip::kA2A3 && result_.type->valid_cols.constant()) {
      shape_ = {1, shape_.rows * shape_.cols};  // As the library does, whatever the box's width.
    }
    TJ_ASSIGN_OR_RETURN(const Surface result, Result(shape_));
    TJ_ASSIGN_OR_RETURN(Values<T> a, VecValue(1, result));
    if (operands() == 3) {
      TJ_ASSIGN_OR_RETURN(const Values<T> b, VecValue(2, result));
      Apply(LaneOp(op_), type_, a, b);
    } else {
      Apply(op_, type_, a, a);
    }
    Encode(a, result);
    return absl::OkStatus();
  }

  // Bit by bit, so that the defined bits of a mask stay defined.
  absl::Status Bitwise() {
    TJ_ASSIGN_OR_RETURN(const Surface d, Result(shape_));
    TJ_ASSIGN_OR_RETURN(const Surface a, SourceOrResult(1, d));
    TJ_ASSIGN_OR_RETURN(const Surface b, SourceOrResult(2, d));
    const uint8_t flip = op_ == Op::kOr ? 0xff : 0;  // a | b is ~(~a & ~b).
    for (int64_t row = 0; row < shape_.rows; ++row) {
      const int64_t in_a = a.grid.AddressOf(row, 0), in_b = b.grid.AddressOf(row, 0);
      const int64_t in_d = d.grid.AddressOf(row, 0);
      for (int64_t i = 0; i < shape_.cols * ByteSize(type_); ++i) {
        const uint8_t x = a.data[in_a + i] ^ flip, y = b.data[in_b + i] ^ flip;
        const uint8_t bad_x = a.poison[in_a + i], bad_y = b.poison[in_b + i];
        d.data[in_d + i] = (x & y) ^ flip;
        d.poison[in_d + i] = (bad_x | bad_y) & (x | bad_x) & (y | bad_y);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Iota() {
    shape_.rows = 1;
    TJ_ASSIGN_OR_RETURN(const Surface result, Result(shape_));
    Values<T> values = Splat(1);
    std::iota(values.numbers.begin(), values.numbers.end(), values.numbers[0]);
    Encode(values, result);
    return absl::OkStatus();
  }

  absl::Status ConvertTile() {
    const auto rounding = std::get<Rounding>(instruction_.operands[2]);
    const auto saturation = std::get<Saturation>(instruction_.operands[3]);
    const auto allows = [&](Saturation mode) {
      return AllowsConversion(core_.chip(), type_, result_.type->type, rounding, mode);
    };
    // What may saturate also runs without, and then wraps.
    if (!allows(saturation) && !allows(Saturation::kOn)) {
      return Fault("the chip has no such conversion");
    }
    TJ_ASSIGN_OR_RETURN(const Surface from, Source(1, shape_));
    TJ_ASSIGN_OR_RETURN(const Surface to, Result(result_.valid));
    Convert(from, to, rounding, saturation);
    return absl::OkStatus();
  }

  absl::Status Compare() {
    auto comparison = std::get<Comparison>(instruction_.operands[3]);
    if (core_.chip() == Chip::kA2A3 && type_ == Type::kI32 && comparison != Comparison::kNe) {
      comparison = Comparison::kEq;  // As the chip does, silently.
    }
    TJ_ASSIGN_OR_RETURN(const Surface first, Source(1, shape_));
    const Values<T> a = Decode<T>(first);
    TJ_ASSIGN_OR_RETURN(const Values<T> b, VecValue(2, first));
    const int64_t row_bytes = std::max(result_.type->cols, CeilDiv(shape_.cols, 8));
    TJ_ASSIGN_OR_RETURN(const Surface mask, Result({shape_.rows, row_bytes}));
    Poison(mask);
    for (int64_t row = 0, i = 0; row < shape_.rows; ++row) {
      const int64_t start = mask.grid.AddressOf(row, 0);
      for (int64_t col = 0; col < shape_.cols; ++col, ++i) {
        // Poison has set every bit, of the data too.
        mask.data[start + col / 8] ^= !Holds(comparison, a.numbers[i], b.numbers[i]) << col % 8;
        mask.poison[start + col / 8] ^= !(a.poison[i] | b.poison[i]) << col % 8;
      }
    }
    return absl::OkStatus();
  }

  absl::Status Select() {
    TJ_ASSIGN_OR_RETURN(const Surface mask, Source(1, {shape_.rows, CeilDiv(shape_.cols, 8)}));
    TJ_ASSIGN_OR_RETURN(const Surface d, Result(shape_));
    TJ_ASSIGN_OR_RETURN(const Surface a, SourceOrResult(2, d));
    TJ_ASSIGN_OR_RETURN(const Surface b, SourceOrResult(3, d));
    for (int64_t row = 0; row < shape_.rows; ++row) {
      for (int64_t col = 0; col < shape_.cols; ++col) {
        const int64_t byte = mask.grid.AddressOf(row, col / 8), to = d.grid.AddressOf(row, col);
        const Surface& picked = mask.data[byte] >> col % 8 & 1 ? a : b;
        CopyElement(picked, picked.grid.AddressOf(row, col), d, to);
        if (mask.poison[byte] >> col % 8 & 1) std::fill_n(d.poison + to, ByteSize(type_), 0xff);
      }
    }
    return absl::OkStatus();
  }

  // a2a3's library returns without a word if a float reduction's scratch has short rows.
  bool SkipsReduction() const {
    const int64_t row_bytes = shape_.cols * ByteSize(type_);
    return core_.chip() == Chip::kA2A3 && IsFloat(type_) && row_bytes > kRepeatBytes &&
           row_bytes < 2 * kRepeatBytes && tile(2).type->cols * ByteSize(type_) < kRepeatBytes;
  }

  absl::Status Reduce(bool along_rows) {
    if (along_rows && SkipsReduction()) return absl::OkStatus();
    const auto [rows, cols] = shape_;
    TJ_ASSIGN_OR_RETURN(const Surface source, Source(1, shape_));
    TJ_ASSIGN_OR_RETURN(const Surface result, Result(along_rows ? Shape{rows, 1} : Shape{1, cols}));
    const Values<T> all = Decode<T>(source);
    const auto term = [&](int64_t i) {
      return along_rows ? Strided(all, i, cols, rows) : Strided(all, i * cols, 1, cols);
    };
    Values<T> total = term(0);
    for (int64_t i = 1; i < (along_rows ? cols : rows); ++i) {
      Apply(LaneOp(op_), type_, total, term(i));
    }
    if (op_ == Op::kRowSum && type_ == Type::kI16 && core_.chip() == Chip::kA5) {
      for (T& sum : total.numbers) sum = std::clamp<T>(sum, -32768, 32767);  // Elsewhere it wraps.
    }
    Encode(total, result);
    return absl::OkStatus();
  }

  absl::Status Expand(bool along_rows) {
    const auto [rows, cols] = shape_;
    const bool alone = operands() == 2;
    TJ_ASSIGN_OR_RETURN(const Surface line,
                        Source(alone ? 1 : 2, along_rows ? Shape{rows, 1} : Shape{1, cols}));
    TJ_ASSIGN_OR_RETURN(const Surface result, Result(shape_));
    // A stride of 0 repeats the line.
    const int64_t size = ByteSize(type_), count = along_rows ? rows : cols;
    std::vector<uint8_t> data(count * size), poison(count * size);
    Surface spread{Grid::Strided(type_, along_rows ? Layout::kDN : Layout::kND, 0, 0), line.shape,
                   data.data(), poison.data()};
    Copy(line, spread);
    spread.shape = shape_;
    if (alone) {
      Copy(spread, result);
      return absl::OkStatus();
    }
    TJ_ASSIGN_OR_RETURN(Values<T> a, VecValue(1, result));
    Copy(spread, result);
    Apply(LaneOp(op_), type_, a, Decode<T>(result));
    Encode(a, result);
    return absl::OkStatus();
  }

  absl::Status Gather() {
    TJ_ASSIGN_OR_RETURN(const Surface table, Source(1, tile(1).box()));
    TJ_ASSIGN_OR_RETURN(const Surface index_surface, Source(2, shape_));
    TJ_ASSIGN_OR_RETURN(const Surface result, Result(shape_));
    const Values<int64_t> indices = Decode<int64_t>(index_surface);
    for (int64_t i = 0; i < shape_.rows * shape_.cols; ++i) {
      const int64_t index = indices.numbers[i];
      if (indices.poison[i]) return Fault("undefined bytes are used as an index");
      if (index < 0 || index >= table.shape.rows * table.shape.cols) {
        return Fault("out of bounds: index ", index, " is outside ", tile(1).type->name);
      }
      CopyElement(table, tile(1).address + index * ByteSize(type_), result,
                  result.grid.AddressOf(i / shape_.cols, i % shape_.cols));
    }
    return absl::OkStatus();
  }

  CoreState& core_;
  const Instruction& instruction_;
  Op op_;
  Type type_;
  const LiveTile& result_;
  Shape shape_{};  // The one that drives the instruction.
};

}  // namespace

Shape DrivingShape(const CoreState& core, const Instruction& instruction) {
  const Form form = Info(instruction.op).form;
  const bool from_source = form == Form::kRowReduce || form == Form::kColReduce ||
                           form == Form::kCompare || form == Form::kTranspose;
  const LiveTile& tile = core[instruction.tile(from_source ? 1 : 0)];
  return {tile.valid.rows,
          tile.valid.cols * (form == Form::kConvert ? ValuesIn(tile.type->type) : 1)};
}

absl::Status RunVector(CoreState& core, const Instruction& instruction) {
  TJ_RETURN_IF_ERROR(core.pipes().CheckLibraryFlagsAreFree());
  return IsFloat(DataType(core.body(), instruction)) ? VectorStep<float>(core, instruction).Run()
                                                     : VectorStep<int64_t>(core, instruction).Run();
}

}  // namespace tilejit::ascend::sim
