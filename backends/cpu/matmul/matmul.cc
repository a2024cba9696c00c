#include "backends/cpu/matmul/matmul.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/matmul/axpy.h"
#include "backends/cpu/matmul/bias.h"
#include "backends/cpu/matmul/columns.h"
#include "backends/cpu/matmul/dots.h"
#include "backends/cpu/matmul/microkernel.h"
#include "backends/cpu/matmul/pack.h"
#include "backends/cpu/matmul/panels.h"
#include "backends/cpu/rows/loop_nest.h"
#include "backends/cpu/weights/staged_factors.h"

namespace tilejit::cpu {

namespace op = tile::op;
using llvm::Value;

namespace {

// From a row of the weights to the later one that is fetched while it is read.
Value* BytesAhead(Emitter& e, const Weights& weights, int64_t row_bytes, int runs) {
  return e.Mul(weights.rows.pitch, ir::CeilDiv(kBytesAhead, row_bytes * runs));
}

Scheme::Storage StorageOf(const Frame& frame, const op::Mma& mma, const Weights& weights) {
  const tile::Value right = mma.right;
  constexpr int64_t kLongestGroup = 256;
  const auto whole_units = [&](tile::Index depth) {
    return std::max<int64_t>(std::gcd(frame.RangeOf(depth).multiple, kLongestGroup),
                             ir::kActivationGroup);
  };
  int64_t values = whole_units(frame.type(right).valid_rows);
  if (const auto& scales = frame.recipe(right).As<op::Load>()->scales) {
    values = std::gcd(std::min(values, whole_units(scales->first_row)), weights.blocks->depth);
  }
  return {static_cast<int>(values), weights.blocks && weights.blocks->zeros, weights.packed,
          static_cast<int>(*mma.quantize.value_or(ir::kActivationGroup).constant())};
}

// Gives the weights scratch for the separate factors of so many vectors of rows.
Weights WithRoomToStage(Frame& frame, Weights weights, int64_t depth, int vectors) {
  if (!weights.blocks) return weights;
  const int64_t bytes = StagedBytes(frame.emitter().isa(), *weights.blocks, depth);
  weights.staged = {frame.Allocate(vectors * bytes), frame.emitter().Int(bytes)};
  return weights;
}

}  // namespace

void MatmulWriter::Write(const op::Mma& mma, std::optional<Rows> destination) {
  const tile::TileType& right = frame_.type(mma.right);
  const std::optional<Weights> weights = StoredByRows(mma.right);
  Scheme scheme =
      Scheme::For(e_.isa(), frame_.type(mma.left).dtype, right.dtype, mma.quantize.has_value(),
                  weights ? StorageOf(frame_, mma, *weights) : Scheme::Storage());
  // i8 is a format only if it is loaded as one. Its rows may otherwise have any length and stride.
  if (!weights || !frame_.recipe(mma.right).As<op::Load>()->format) scheme.format = nullptr;
  const Form form = FormOf(mma.right, scheme, weights);
  // Zeros that no loop carries are not in memory yet, and a kernel that stores each sum once has no
  // need of them.
  const bool is_fresh = !frame_.stored(mma.acc);
  const bool stores_once =
      form == Form::kPanels
          ? !scheme.quantizes_left || KeepsTotals(e_.isa(), scheme)
          : (form == Form::kColumns || form == Form::kWideColumns) && !scheme.decodes_pairs;
  const bool overwrites = is_fresh && frame_.recipe(mma.acc).As<op::Splat>() && stores_once;
  if (is_fresh) {
    // Stores that miss the caches then overlap the multiplies. Only scratch has room to overhang.
    const bool is_direct = destination && overwrites &&
                           frame_.RangeOf(right.valid_cols).multiple % e_.isa().panel_width() == 0;
    const Rows acc = is_direct ? *destination : frame_.AllocateLike(mma.acc);
    if (!overwrites) WriteLoopNest(frame_, {{mma.acc, acc}});
    frame_.SetStored(mma.acc, acc);
  }
  switch (form) {
    case Form::kDots:
      WriteDots(mma, scheme, *weights);
      break;
    case Form::kColumns:
    case Form::kWideColumns:
      WriteColumns(mma, scheme, *weights, form == Form::kWideColumns, overwrites);
      break;
    case Form::kAxpy:
      WriteAxpy(mma, *frame_.InMemory(mma.right));
      break;
    case Form::kPanels:
      WritePanels(mma, scheme, weights, overwrites);
      break;
  }
  if (scheme.bias != 0 && !scheme.format) RemoveBias(frame_, mma, scheme);
  frame_.SetStored(mma.result, *frame_.stored(mma.acc));
}

MatmulWriter::Form MatmulWriter::FormOf(tile::Value right, const Scheme& scheme,
                                        const std::optional<Weights>& weights) {
  const tile::Layout layout = frame_.type(right).layout;
  if (layout == tile::Layout::kRowMajor && IsFloat(scheme.left) && frame_.InMemory(right))
    return Form::kAxpy;
  if (!weights) return Form::kPanels;
  if (layout == tile::Layout::kColumnMajor)
    return HasColumnForm(scheme, weights->packed) ? Form::kColumns : Form::kDots;
  return DecodesForFree(e_.isa(), scheme, weights->packed) ? Form::kWideColumns : Form::kPanels;
}

void MatmulWriter::WriteQuantizedRows(const op::Store& store) {
  const tile::TileType& type = frame_.type(store.tile);
  const auto& [format, block] = *store.quantized_for;
  const Scheme scheme = Scheme::For(e_.isa(), type.dtype, format, /*quantizes_left=*/true,
                                    {.x_block = static_cast<int>(*block.constant())});
  ConvertRows(frame_, store.tile, scheme, LeftLayout::ForWords(scheme), e_.Int(0),
              frame_.Index(type.valid_rows), frame_.RowsAt(store.to));
}

std::optional<Weights> MatmulWriter::StoredByRows(tile::Value right) {
  const auto* load = frame_.recipe(right).As<op::Load>();
  const bool has_rows =
      load && (load->format || (!load->ids && !load->packed && load->from.row_stride == 1));
  return has_rows ? std::optional(Weights::Of(frame_, *load)) : std::nullopt;
}

Rows MatmulWriter::Converted(tile::Value left, const Scheme& scheme, const LeftLayout& layout) {
  const auto [known, is_new] =
      converted_.try_emplace({left, scheme.Name(), layout.step_bytes * layout.parts});
  if (is_new) {
    const tile::TileType& type = frame_.type(left);
    known->second = frame_.AllocateRows(
        type.rows, layout.RowBytes(ir::RoundUp(type.cols, layout.RunDepth())), ir::DType::kU8);
    ConvertRows(frame_, left, scheme, layout, e_.Int(0), frame_.Index(type.valid_rows),
                known->second);
  }
  return known->second;
}

std::optional<Rows> MatmulWriter::InPlace(tile::Value left, const Scheme& scheme, int parts) {
  if (QuantizedLoad(frame_, left)) return parts == 1 ? frame_.InMemory(left) : std::nullopt;
  if (scheme.decodes_pairs) return std::nullopt;
  const tile::TileType& type = frame_.type(left);
  const bool whole_words = frame_.RangeOf(type.valid_cols).multiple % scheme.depth_per_word() == 0;
  return type.dtype == scheme.left && whole_words ? frame_.InMemory(left) : std::nullopt;
}

// The taller strips come first.
void MatmulWriter::ForEachStrip(tile::Index rows, int height,
                                absl::FunctionRef<void(const Strip&)> body) {
  Value* all = frame_.Index(rows);
  if (frame_.RangeOf(rows).highest <= height) return body({e_.Int(0), all, e_.Int(0), e_.Int(1)});
  Value* turns = e_.CeilDiv(all, height);
  Value* least = e_.CreateUDiv(all, e_.CreateSelect(e_.CreateIsNull(turns), e_.Int(1), turns));
  Value* taller = e_.CreateSub(all, e_.CreateMul(least, turns));
  e_.Loop(e_.Int(0), turns, 1, [&](Value* turn) {
    Value* extra = e_.CreateZExt(e_.CreateICmpSLT(turn, taller), e_.getInt64Ty());
    body({e_.CreateAdd(e_.CreateMul(turn, least), e_.Min(turn, taller)), e_.CreateAdd(least, extra),
          turn, turns});
  });
}

void MatmulWriter::ForHeight(tile::Index rows, int height, const Strip& strip,
                             absl::FunctionRef<void(int)> call) {
  const tile::Range range = frame_.RangeOf(rows);
  std::vector<int> heights;
  for (int64_t all = std::max<int64_t>(range.lowest, 1); all <= range.highest; ++all) {
    if (all % range.multiple != 0) continue;
    const int64_t turns = ir::CeilDiv(all, height);
    heights.insert(heights.end(),
                   {static_cast<int>(all / turns), static_cast<int>(ir::CeilDiv(all, turns))});
  }
  llvm::sort(heights);
  heights.erase(llvm::unique(heights), heights.end());
  e_.Switch(strip.count, heights, call);
}

// Each few weight rows are read once, and meet every left row while they are in cache.
void MatmulWriter::WriteDots(const op::Mma& mma, const Scheme& scheme, const Weights& weights) {
  const tile::TileType& type = frame_.type(mma.left);
  const LeftLayout layout = LeftLayout::ForVectors(e_.isa(), scheme);
  const Rows acc = *frame_.stored(mma.acc);
  const Rows left = Converted(mma.left, scheme, layout);
  const bool ragged = frame_.RangeOf(type.valid_cols).multiple % layout.step_depth != 0;
  const bool short_rows = HasShortRows(scheme, type.cols);
  const int height = short_rows ? ShortDotRows(e_.isa()) : DotRows(e_.isa(), scheme);
  const int streams = short_rows ? 1 : DotStreams(e_.isa(), scheme);
  Value* length = short_rows ? e_.Int(1) : e_.CeilDiv(weights.count, streams);
  Value* ahead = BytesAhead(e_, weights, scheme.WeightBytes(type.cols), streams);
  e_.Loop(e_.Int(0), length, 1, [&](Value* index) {
    ForEachStrip(type.valid_rows, height, [&](const Strip& strip) {
      const DotCall call{acc.From(e_, strip.first),
                         left.From(e_, strip.first),
                         weights,
                         ragged,
                         short_rows,
                         index,
                         length,
                         ahead,
                         strip.turn,
                         strip.turns};
      ForHeight(type.valid_rows, height, strip,
                [&](int rows) { CallDots(e_, scheme, rows, call); });
    });
  });
}

void MatmulWriter::WriteAxpy(const op::Mma& mma, Rows weights) {
  const tile::TileType& type = frame_.type(mma.left);
  const tile::TileType& right = frame_.type(mma.right);
  const Scheme floats =
      Scheme::For(e_.isa(), ir::DType::kF32, ir::DType::kF32, /*quantizes_left=*/false);
  const std::optional<Rows> in_place = InPlace(mma.left, floats);
  const Rows left =
      in_place ? *in_place : Converted(mma.left, floats, LeftLayout::ForWords(floats));
  const int height = AxpyRows(e_.isa());
  ForEachStrip(type.valid_rows, height, [&](const Strip& strip) {
    const AxpyCall call{frame_.stored(mma.acc)->From(e_, strip.first),
                        left.From(e_, strip.first),
                        weights,
                        frame_.Index(right.valid_rows),
                        frame_.Index(right.valid_cols),
                        frame_.RangeOf(right.valid_cols).multiple,
                        right.cols,
                        right.dtype};
    ForHeight(type.valid_rows, height, strip, [&](int rows) { CallAxpy(e_, rows, call); });
  });
}

// The weight rows of one call meet every left row while they are in cache.
void MatmulWriter::WriteColumns(const op::Mma& mma, const Scheme& scheme, const Weights& weights,
                                bool wide, bool overwrites) {
  const tile::TileType& type = frame_.type(mma.left);
  const int parts =
      ColumnParts(e_.isa(), scheme, weights.packed, frame_.RangeOf(type.valid_cols).lowest);
  const Rows acc = *frame_.stored(mma.acc);
  const std::optional<Rows> in_place = InPlace(mma.left, scheme, parts);
  const Rows left =
      in_place ? *in_place : Converted(mma.left, scheme, LeftLayout::ForWords(scheme, parts));
  const int height = wide ? WideColumnRows(scheme) : ColumnRows(e_.isa(), scheme);
  const int runs = parts > 1 || wide ? kColumnRuns : 1;
  const int step = parts > 1 ? RunRowsPerCall(e_.isa()) : e_.isa().lanes;
  const int granule = parts > 1 ? 1 : step;
  Value* length = e_.Mul(e_.CeilDiv(weights.count, runs * granule), granule);
  Value* ahead = BytesAhead(e_, weights, scheme.WeightBytes(type.cols), runs);
  const Weights read = parts > 1 ? weights : WithRoomToStage(frame_, weights, type.cols, runs);
  e_.Loop(e_.Int(0), length, step, [&](Value* index) {
    ColumnCall call{acc, left, read, parts, runs, length, index, overwrites, ahead};
    for (int run = 0; run < runs && read.staged; ++run) {
      StageFactors(e_, read, FirstRowOfRun(e_, call, run), read.staged->Row(e_, e_.Int(run)));
    }
    ForEachStrip(type.valid_rows, height, [&](const Strip& strip) {
      call.acc = acc.From(e_, strip.first);
      call.left = left.From(e_, strip.first);
      call.turn = strip.turn;
      call.turns = strip.turns;
      ForHeight(type.valid_rows, height, strip,
                [&](int rows) { CallColumns(e_, scheme, rows, call); });
    });
  });
}

// A few panels are packed and meet every left row, while the weights of the next few are fetched.
void MatmulWriter::WritePanels(const op::Mma& mma, const Scheme& scheme,
                               const std::optional<Weights>& weights, bool overwrites) {
  const tile::TileType& type = frame_.type(mma.left);
  const tile::TileType& right = frame_.type(mma.right);
  const LeftLayout layout = LeftLayout::ForWords(scheme);
  const int height = PanelRows(e_.isa(), scheme);
  const int width = e_.isa().panel_width();
  const int64_t panel_bytes = PanelBytes(e_.isa(), scheme, right.rows);
  const int64_t all_panels = ir::CeilDiv(right.cols, width);
  const bool tall = IsTall(type.rows);
  const auto* load = frame_.recipe(mma.right).As<op::Load>();
  const bool packed = load && load->packed && !weights;
  // Panels as shallow as a head of attention are too little work for a call each.
  constexpr int64_t kShallow = 128, kShallowBytes = 128 << 10;
  const int64_t few = packed || right.rows > kShallow
                          ? 1
                          : std::clamp<int64_t>(kShallowBytes / panel_bytes, 1, all_panels);
  const int64_t at_once = (weights || packed) && !tall ? few : all_panels;
  const int64_t multiple = frame_.RangeOf(type.valid_cols).multiple;

  std::optional<Rows> whole = InPlace(mma.left, scheme);
  if (!whole && (at_once < all_panels || frame_.residency(mma.left).users > 1)) {
    whole = Converted(mma.left, scheme, layout);
  }
  frame_.WithTemporaryScratch([&] {
    Rows panels =
        packed ? Rows{} : Rows{frame_.Allocate(at_once * panel_bytes), e_.Int(panel_bytes)};
    const Rows one_strip =
        whole ? Rows{} : frame_.AllocateRows(height, layout.RowBytes(type.cols), ir::DType::kU8);
    Value* all_cols = frame_.Index(right.valid_cols);
    e_.Loop(e_.Int(0), all_cols, at_once * width, [&](Value* col) {
      Value* cols = e_.Min(e_.CreateSub(all_cols, col), e_.Int(at_once * width));
      std::optional<Rows> ahead;
      if (packed) {
        const Rows columns = frame_.ColumnsAt(load->from);
        panels = {columns.Row(e_, col), e_.Mul(columns.pitch, width)};
        if (!tall) ahead = panels.From(e_, e_.Int(1));
      } else if (weights) {
        const Weights part = WithRoomToStage(frame_, weights->Part(e_, col, cols), right.rows, 1);
        PackRows(e_, scheme, part, multiple, panels);
        if (!tall && few == 1) ahead = part.rows.From(e_, cols);
      } else {
        PackTile(frame_, scheme, mma.right, panels);
      }
      const Rows acc{e_.At(frame_.stored(mma.acc)->base, col, kWordBytes),
                     frame_.stored(mma.acc)->pitch};
      ForEachStrip(type.valid_rows, height, [&](const Strip& strip) {
        if (!whole)
          ConvertRows(frame_, mma.left, scheme, layout, strip.first, strip.count, one_strip);
        const PanelCall call{acc.From(e_, strip.first),
                             overwrites,
                             whole ? whole->From(e_, strip.first) : one_strip,
                             panels,
                             packed,
                             e_.CeilDiv(cols, width),
                             frame_.Index(type.valid_cols),
                             multiple % PanelTripDepth(scheme) != 0,
                             ahead,
                             weights && weights->packed ? e_.isa().lanes : 1,
                             strip.turn,
                             strip.turns};
        ForHeight(type.valid_rows, height, strip,
                  [&](int rows) { CallPanels(e_, scheme, rows, call); });
      });
    });
  });
}

}  // namespace tilejit::cpu
