#include "backends/cpu/products.h"

#include "backends/cpu/panels.h"
#include "backends/cpu/row_reader.h"
#include "backends/cpu/scalar_ops.h"

namespace tilejit::cpu {

namespace op = tile::op;
using llvm::Value;

void ProductWriter::Write(const op::Mma& mma) {
  const tile::TileType& right = frame_.type(mma.right);
  const WordFormat format = WordFormat::For(frame_.type(mma.left).dtype, right.dtype);
  const auto* load = frame_.recipe(mma.right).As<op::Load>();
  if (right.layout == tile::Layout::kColumnMajor && load && load->from.row_stride == 1 &&
      !load->ids) {
    WriteDots(mma, format, load->from);
  } else {
    WritePanels(mma, format);
  }
  frame_.SetStored(mma.result, *frame_.stored(mma.acc));
}

void ProductWriter::ConvertRows(tile::Value left, WordFormat format, Value* first, Value* count,
                                Rows to) {
  const tile::TileType& type = frame_.type(left);
  const int bytes = ByteSize(format.element);
  const int step = e_.isa().lanes * format.per_word();
  e_.Loop(e_.Int(0), count, 1, [&](Value* row) {
    Value* start = to.Row(e_, row);
    if (frame_.RangeOf(type.valid_cols).multiple % step != 0) {
      Value* last = e_.RoundDown(e_.Add(frame_.Index(type.valid_cols), -1), step);
      e_.Store(e_.Zeros(format.element, step), e_.At(start, last, bytes));
    }
    RowReader reader(frame_, left, e_.CreateAdd(first, row));
    ForEachVector(frame_, type.valid_cols, [&](Value* col, int lanes) {
      e_.Store(EmitCast(e_, reader.Read(col, lanes), type.dtype, format.element),
               e_.At(start, col, bytes));
    });
  });
}

Rows ProductWriter::Converted(tile::Value left, WordFormat format) {
  const auto [known, is_new] = converted_.try_emplace({left, format.element});
  if (is_new) {
    const tile::TileType& type = frame_.type(left);
    known->second = frame_.AllocateRows(type.rows, type.cols, format.element);
    ConvertRows(left, format, e_.Int(0), frame_.Index(type.valid_rows), known->second);
  }
  return known->second;
}

std::optional<Rows> ProductWriter::InPlace(tile::Value left, WordFormat format) {
  const auto* load = frame_.recipe(left).As<op::Load>();
  if (!load || load->ids || load->from.col_stride != 1 || frame_.type(left).dtype != format.sum) {
    return std::nullopt;
  }
  return Rows{frame_.Element(load->from.buffer, load->from.offset, load->from.slice),
              frame_.Bytes(load->from.row_stride, format.sum)};
}

void ProductWriter::ForEachStrip(tile::Index rows, int height,
                                 absl::FunctionRef<void(Value*, Value*)> body) {
  Value* end = frame_.Index(rows);
  e_.Loop(e_.Int(0), end, height,
          [&](Value* first) { body(first, e_.Min(e_.CreateSub(end, first), e_.Int(height))); });
}

void ProductWriter::CallForRows(tile::Index rows, int height, Value* count,
                                const LlvmValues& arguments,
                                absl::FunctionRef<llvm::Function*(int)> microkernel) {
  const tile::Range range = frame_.RangeOf(rows);
  std::vector<int> counts;
  for (int64_t n = std::max<int64_t>(range.lowest, 1); n <= range.highest; ++n) {
    if (n % range.multiple != 0) continue;
    if (n > height) counts.push_back(height);
    counts.push_back((n - 1) % height + 1);
  }
  llvm::sort(counts);
  counts.erase(llvm::unique(counts), counts.end());
  e_.Switch(count, counts, [&](int n) { e_.CreateCall(microkernel(n), arguments); });
}

// Each few weight rows are streamed once, and meet every left row while they are in cache.
void ProductWriter::WriteDots(const op::Mma& mma, WordFormat format, const tile::Address& from) {
  const tile::TileType& right = frame_.type(mma.right);
  const tile::Index rows = frame_.type(mma.acc).valid_rows;
  const Rows acc = *frame_.stored(mma.acc);
  const Rows left = Converted(mma.left, format);
  const Rows weights{frame_.Element(from.buffer, from.offset, from.slice),
                     frame_.Bytes(from.col_stride, right.dtype)};
  const bool ragged =
      frame_.RangeOf(right.valid_rows).multiple % (e_.isa().lanes * format.per_word()) != 0;
  const int height = e_.isa().dot_rows;
  Value* cols = frame_.Index(right.valid_cols);
  e_.Loop(e_.Int(0), cols, Microkernels::kDotWidth, [&](Value* col) {
    ForEachStrip(rows, height, [&](Value* row, Value* count) {
      const LlvmValues arguments = {e_.At(acc.Row(e_, row), col, ByteSize(format.sum)),
                                    left.Row(e_, row),
                                    weights.Row(e_, col),
                                    acc.pitch,
                                    left.pitch,
                                    weights.pitch,
                                    frame_.Index(right.valid_rows),
                                    e_.CreateSub(cols, col)};
      CallForRows(rows, height, count, arguments,
                  [&](int n) { return microkernels_.Dot(format, right.dtype, n, ragged); });
    });
  });
}

// The packed block stays in the second-level cache, and a strip of left rows in the first.
void ProductWriter::WritePanels(const op::Mma& mma, WordFormat format) {
  const tile::TileType& type = frame_.type(mma.left);
  const Rows acc = *frame_.stored(mma.acc);
  const int height = e_.isa().panel_rows;
  std::optional<Rows> whole = InPlace(mma.left, format);
  if (!whole && frame_.residency(mma.left).users > 1) whole = Converted(mma.left, format);

  frame_.WithTemporaryScratch([&] {
    const Rows panels = PackPanels(frame_, mma.right, format);
    const Rows strip = whole ? *whole : frame_.AllocateRows(height, type.cols, format.element);
    Value* words = e_.CeilDiv(frame_.Index(type.valid_cols), format.per_word());
    Value* panel_count =
        e_.CeilDiv(frame_.Index(frame_.type(mma.acc).valid_cols), e_.isa().panel_width());
    ForEachStrip(type.valid_rows, height, [&](Value* row, Value* count) {
      if (!whole) ConvertRows(mma.left, format, row, count, strip);
      const LlvmValues arguments = {acc.Row(e_, row),
                                    whole ? strip.Row(e_, row) : strip.base,
                                    panels.base,
                                    acc.pitch,
                                    strip.pitch,
                                    panels.pitch,
                                    words,
                                    panel_count};
      CallForRows(type.valid_rows, height, count, arguments,
                  [&](int n) { return microkernels_.Panel(format, n); });
    });
  });
}

}  // namespace tilejit::cpu
