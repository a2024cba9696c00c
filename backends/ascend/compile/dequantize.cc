// The rows' bytes are loaded once, and widened to i32. A field is then a gather of those bytes, by
// a table of each column's place, and a shift and a mask.

#include "backends/ascend/compile/dequantize.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "backends/ascend/compile/elementwise.h"
#include "backends/ascend/compile/expansions.h"
#include "backends/ascend/compile/gather.h"
#include "ir/formats/weight_format.h"

namespace tilejit::ascend::compile {
namespace {

class Dequantizer {
 public:
  Dequantizer(Scope& scope, const ir::tile::op::Load& load)
      : scope_(scope),
        out_(scope.out()),
        load_(load),
        format_(ir::FormatOf(*load.format)),
        extent_(scope.ExtentOf(load.result)),
        bytes_(LoadBytes()),
        row_numbers_(CountingRow(out_, 0, extent_.rows, extent_.valid_rows)) {}

  Vec Run() {
    Vec values = Read(format_.code, 1);
    if (load_.scales) {
      const ir::tile::BlockScales& scales = *load_.scales;
      if (scales.zeros) values = values - ReadSeparate(*scales.zeros, std::nullopt);
      return values * ReadSeparate(scales.from, scales.dtype);
    }
    if (!format_.scales.empty()) values = values * Factor(format_.scales);
    return format_.minimums.empty() ? values : values - Factor(format_.minimums);
  }

 private:
  // Takes a value's number within its unit, and the byte of the row at which that unit starts.
  using PerValue = absl::FunctionRef<int32_t(int value, int unit_start)>;

  Vec LoadBytes() {
    const int64_t count = extent_.cols / format_.unit_values() * format_.unit_bytes();
    Window from = scope_.WindowOf(load_.from, load_.result);
    from.type = Type::kU8;
    return Convert(LoadVec(out_, scope_.NameOf(load_), from,
                           {extent_.rows, count, extent_.valid_rows, count}, std::nullopt),
                   Type::kI32);
  }

  // A number for every `step`-th column.
  std::vector<int32_t> Tabulate(int step, PerValue number) const {
    const int unit = format_.unit_values();
    std::vector<int32_t> numbers;
    for (int col = 0; col < extent_.cols; col += step) {
      numbers.push_back(number(col % unit, col / unit * format_.unit_bytes()));
    }
    return numbers;
  }

  Vec Pick(const Vec& source, const std::vector<int32_t>& cols) {
    int32_t next = 0;
    const bool in_order = std::ranges::all_of(cols, [&](int32_t col) { return col == next++; });
    if (in_order && std::ssize(cols) == source.extent.cols) return source;
    return GatherGrid(source, row_numbers_, ConstantRow(out_, "places", cols));
  }

  // The `bits` from each column's own shift up. The chips shift all lanes alike, so a multiply
  // first lines the columns up.
  Vec Extract(Vec x, std::vector<int32_t> shifts, int bits, int source_bits) {
    const auto [least, most] = std::ranges::minmax(shifts);
    if (least != most) {
      for (int32_t& shift : shifts) shift = 1 << (most - shift);
      x = x * Vec{&out_, x.extent, x.type, Vec::kRow, TileOf(ConstantRow(out_, "shifts", shifts))};
    }
    if (most > 0) x = Binary(Op::kShiftRight, x, x.Number(most));
    return least + bits >= source_bits ? x : Binary(Op::kAnd, x, x.Number((1 << bits) - 1));
  }

  Vec Read(const ir::BitPlane& plane, int step) {
    const std::vector<int32_t> shifts =
        Tabulate(step, [&](int value, int) { return plane.position[value] % 8; });
    const auto byte_of = [&](int bit) {
      return Pick(bytes_, Tabulate(step, [&](int value, int start) {
                    return start + (plane.position[value] + bit) / 8;
                  }));
    };
    const Vec low = byte_of(0);
    if (std::ranges::max(shifts) + plane.bits <= 8) return Extract(low, shifts, plane.bits, 8);
    return Extract(low + byte_of(plane.bits - 1) * 256, shifts, plane.bits, 16);
  }

  // `parts` hold ever higher bits.
  template <typename Part, typename Bits>
  Vec Join(const std::vector<Part>& parts, int step, Bits bits_of) {
    Vec joined = Read(parts[0], step);
    for (int i = 1, low_bits = 0; i < std::ssize(parts); ++i) {
      low_bits += std::invoke(bits_of, parts[i - 1]);
      joined = joined + Read(parts[i], step) * (1 << low_bits);
    }
    return joined;
  }

  Vec Read(const ir::Number::Part& part, int step) {
    Vec stored = Join(part.field.planes, step, &ir::BitPlane::bits);
    if (!part.codebook) return stored;
    const ir::Codebook& book = *part.codebook;
    const std::vector<int32_t> entries(book.entries.begin(), book.entries.end());
    return Extract(
        GatherLanes(ConstantRow(out_, "codebook", entries), stored),
        Tabulate(step, [&](int value, int) { return part.digit[value] * book.digit_bits; }),
        book.digit_bits, book.digits * book.digit_bits);
  }

  Vec Read(const ir::Number& number, int step) {
    const Vec stored = Join(number.parts, step, &ir::Number::Part::bits);
    // A gather and its two clamps beat a longer decoder, which then runs once for each code.
    constexpr int kMaxTableBits = 8, kLeastStepsForTable = 12;
    const bool has_table = step == 1 && number.bits() <= kMaxTableBits &&
                           std::ssize(number.encoding.Decoder().steps) >= kLeastStepsForTable;
    if (!has_table) return Decode(number.encoding, stored);
    const int64_t codes = int64_t{1} << number.bits();
    return GatherLanes(Decode(number.encoding, CountingRow(out_, 0, codes, codes)), stored);
  }

  static Vec Decode(const ir::Encoding& encoding, const Vec& bits) {
    return RunProgram(encoding.Decoder(), {VecValue{ir::DType::kI32, bits}}).wide;
  }

  // It is computed once for each group, and then spread over the group's columns.
  Vec Factor(const std::vector<ir::Number>& numbers) {
    const int group = format_.GroupValues();
    Vec product = Read(numbers[0], group);
    for (size_t i = 1; i < numbers.size(); ++i) product = product * Read(numbers[i], group);
    int col = 0;
    return Pick(product, Tabulate(1, [&](int, int) { return col++ / group; }));
  }

  // Along one axis, the blocks of separate scales that the tile touches.
  struct Blocks {
    Expr first;
    int64_t most;
    Expr count;
    Vec of_lane;  // One row: the block of each of the tile's rows or columns, from `first`.
  };

  Blocks BlocksAlong(ir::tile::Index start, ir::tile::Index per, int64_t box, const Expr& valid) {
    const int64_t size = *per.constant();
    const ir::tile::Range range = scope_.ranges().Of(start);
    const bool aligned = range.multiple % size == 0;
    const Expr within = aligned ? 0 : out_.Bind("within", scope_[start] % size);
    const int64_t most = ir::CeilDiv(box + (aligned ? 0 : size - 1), size);
    const Expr count = out_.Bind("blocks", Max(Min(CeilDiv(within + valid, size), most), 1));
    const Vec lanes = CountingRow(out_, within, box, valid);
    return {out_.Bind("block", scope_[start] / size), most, count,
            size == 1 ? lanes : DivideIntegers(lanes, lanes.Number(size), 32)};
  }

  // `encoded` is the type of scales, which bytes may stand for.
  Vec ReadSeparate(const ir::tile::Address& address, std::optional<ir::DType> encoded) {
    const ir::tile::BlockScales& scales = *load_.scales;
    const Blocks rows =
        BlocksAlong(scales.first_row, scales.rows, extent_.rows, extent_.valid_rows);
    const Blocks cols =
        BlocksAlong(scales.first_col, scales.cols, extent_.cols, extent_.valid_cols);
    Window from = scope_.WindowOf(address, load_.result);
    from.offset = from.offset + rows.first * from.row_stride + cols.first * from.col_stride;
    const Vec stored = LoadVec(out_, "factors", from,
                               {rows.most, cols.most, rows.count, cols.count}, std::nullopt);
    const Vec factors =
        encoded && ir::IsQuantized(*encoded)
            ? Decode(ir::FormatOf(*encoded).code.encoding, Convert(stored, Type::kI32))
            : Convert(stored, Type::kF32);
    return GatherGrid(factors, rows.of_lane, cols.of_lane);
  }

  Scope& scope_;
  Emitter& out_;
  const ir::tile::op::Load& load_;
  const ir::WeightFormat& format_;
  const Extent extent_;
  const Vec bytes_;
  const Vec row_numbers_;
};

}  // namespace

Vec LoadDequantized(Scope& scope, const ir::tile::op::Load& load) {
  return Dequantizer(scope, load).Run();
}

}  // namespace tilejit::ascend::compile
