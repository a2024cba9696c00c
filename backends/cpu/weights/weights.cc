#include "backends/cpu/weights/weights.h"

#include "absl/strings/str_cat.h"

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/weights/staged_factors.h"

namespace tilejit::cpu {

using ir::DType;
using llvm::Value;

Weights Weights::Of(Frame& frame, const tile::op::Load& load) {
  const tile::TileType& type = frame.type(load.result);
  // A vec tile has K along its rows, and a right tile along its columns.
  const bool by_rows = type.space == tile::Space::kVec;
  const auto n_and_k = [&](tile::Index rows, tile::Index cols) {
    return by_rows ? std::pair(rows, cols) : std::pair(cols, rows);
  };
  const auto lines = [&](const tile::Address& at) {
    return by_rows ? frame.RowsAt(at) : frame.ColumnsAt(at);
  };
  const auto [count, depth] = n_and_k(type.valid_rows, type.valid_cols);
  Weights weights{lines(load.from), frame.Index(count), frame.Index(depth),
                  load.packed.has_value()};
  if (!load.scales) return weights;

  const auto stored = [&](const tile::Address& at) {
    return frame.kernel().buffers[at.buffer].dtype;
  };
  const auto factors = [&](const tile::Address& at, DType dtype) {
    const tile::Index step = n_and_k(at.row_stride, at.col_stride).second;
    return Factors{dtype, lines(at), frame.Bytes(step, stored(at))};
  };
  const tile::BlockScales& scales = *load.scales;
  const auto [block_rows, block_depth] = n_and_k(scales.rows, scales.cols);
  const auto [first_row, first_depth] = n_and_k(scales.first_row, scales.first_col);
  weights.blocks = {.scales = factors(scales.from, scales.dtype),
                    .rows = *block_rows.constant(),
                    .depth = *block_depth.constant(),
                    .first_row = frame.Index(first_row),
                    .first_depth = frame.Index(first_depth)};
  if (scales.zeros) weights.blocks->zeros = factors(*scales.zeros, stored(*scales.zeros));
  return weights;
}

Weights Weights::Part(Emitter& e, Value* first_row, Value* row_count) const {
  Weights part{rows.From(e, first_row), row_count, depth, packed, blocks, staged};
  if (blocks) part.blocks->first_row = e.CreateAdd(blocks->first_row, first_row);
  return part;
}

std::string Weights::Name() const {
  std::string name = packed ? ".packed" : "";
  if (!blocks) return name;
  absl::StrAppend(&name, ".", ir::Name(blocks->scales.dtype), ".", blocks->rows, "x",
                  blocks->depth);
  if (blocks->zeros) absl::StrAppend(&name, ".", ir::Name(blocks->zeros->dtype));
  if (staged) absl::StrAppend(&name, ".staged");
  return name;
}

std::vector<Value**> Weights::Fields() {
  std::vector<Value**> fields = {&rows.base, &rows.pitch, &count, &depth};
  if (!blocks) return fields;
  const auto add = [&](Factors& factors) {
    fields.insert(fields.end(), {&factors.rows.base, &factors.rows.pitch, &factors.step});
  };
  fields.insert(fields.end(), {&blocks->first_row, &blocks->first_depth});
  add(blocks->scales);
  if (blocks->zeros) add(*blocks->zeros);
  if (staged) fields.insert(fields.end(), {&staged->base, &staged->pitch});
  return fields;
}

Value* FactorsToFloats(Emitter& e, DType dtype, Value* bits) {
  if (!IsQuantized(dtype)) return EmitCast(e, bits, dtype, DType::kF32);
  return EmitProgram(e, FormatOf(dtype).code.encoding.Decoder(),
                     {EmitCast(e, bits, DType::kU8, DType::kI32)});
}

Value* ScaleFactors::Apply(Emitter& e, Value* codes) const {
  if (!scale) return codes;
  const Lanes values(e, zero ? e.CreateFSub(codes, zero) : codes);
  return minimum ? values.MulAdd({e, scale}, {e, e.CreateFNeg(minimum)}) : values * Lanes(e, scale);
}

WeightRows::WeightRows(Emitter& e, const Weights& weights, Value* first, int count, int run)
    : e_(e), weights_(weights), run_(run) {
  for (int i = 0; i < count; ++i) AddRow(e.Add(first, i), 0);
}

WeightRows::WeightRows(Emitter& e, const Weights& weights, const LlvmValues& rows, int parts,
                       const ir::WeightFormat& format)
    : e_(e), weights_(weights), parts_(parts) {
  for (Value* row : rows) AddRow(row, format.unit_bytes());
}

void WeightRows::AddRow(Value* row, int unit_bytes) {
  // Panels are whole.
  if (!weights_.packed) row = e_.Min(row, e_.Add(weights_.count, -1));
  Value* start = weights_.rows.Row(e_, row);
  for (int part = 0; part < parts_; ++part) starts_.push_back(e_.At(start, part * unit_bytes));
  if (const auto& blocks = weights_.blocks) {
    Value* block = e_.Div(e_.CreateAdd(blocks->first_row, row), blocks->rows);
    scales_.insert(scales_.end(), parts_, blocks->scales.rows.Row(e_, block));
    if (blocks->zeros) zeros_.insert(zeros_.end(), parts_, blocks->zeros->rows.Row(e_, block));
  }
}

ScaleFactors WeightRows::SeparateFactors(Value* depth) const {
  const auto& blocks = weights_.blocks;
  if (!blocks) return {};
  if (const auto& staged = weights_.staged) {
    return LoadStagedFactors(e_, *blocks, staged->Row(e_, e_.Int(run_)), depth);
  }
  LlvmValues numbers;
  for (int part = 0; part < parts_; ++part) {
    // The unit of a format with separate scales is one activation group.
    Value* own = e_.Add(depth, part * ir::kActivationGroup);
    numbers.push_back(e_.Div(e_.CreateAdd(blocks->first_depth, own), blocks->depth));
  }
  const auto read = [&](const Weights::Factors& factors, LlvmValues addresses) {
    for (const auto [lane, address] : llvm::enumerate(addresses)) {
      address = e_.At(address, e_.CreateMul(numbers[lane % parts_], factors.step));
    }
    return FactorsToFloats(e_, factors.dtype, e_.Gather(FactorBits(factors.dtype), addresses));
  };
  return {.scale = read(blocks->scales, scales_),
          .zero = blocks->zeros ? read(*blocks->zeros, zeros_) : nullptr};
}

}  // namespace tilejit::cpu
