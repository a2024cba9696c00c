#include "backends/cpu/matmul/pack.h"

#include "absl/strings/str_cat.h"

#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/matmul/instructions.h"
#include "backends/cpu/matmul/microkernel.h"
#include "backends/cpu/matmul/panels.h"
#include "backends/cpu/matmul/transpose.h"
#include "backends/cpu/rows/row_reader.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using ir::kGroupValues;
using llvm::Value;

// The place of a column in the first line of its panel.
Value* ColumnStart(Emitter& e, Rows panels, Value* col) {
  const int width = e.isa().panel_width();
  return e.At(panels.Row(e, e.Div(col, width)), e.CreateURem(col, e.Int(width)), kWordBytes);
}

class RowPacker {
 public:
  RowPacker(Emitter& e, const Scheme& scheme, const Weights& weights, bool ragged)
      : e_(e),
        scheme_(scheme),
        weights_(weights),
        ragged_(ragged),
        lanes_(e.isa().lanes),
        line_bytes_(e.isa().panel_width() * kWordBytes) {}

  void Pack(Rows panels, Rows decoded) {
    const int width = e_.isa().panel_width();
    e_.Loop(e_.Int(0), e_.Mul(e_.CeilDiv(weights_.count, width), width), lanes_, [&](Value* col) {
      Value* to = ColumnStart(e_, panels, col);
      if (scheme_.format && !scheme_.quantized) {
        Decode(col, decoded);
        return PackPlain(Scheme::For(e_.isa(), DType::kF32, DType::kF32, false),
                         RowPointers(e_, decoded, lanes_), to);
      }
      std::vector<WeightRow> rows;
      LlvmValues starts;
      for (int i = 0; i < lanes_; ++i) {
        starts.push_back(rows.emplace_back(e_, scheme_, weights_, e_.Add(col, i)).start());
      }
      scheme_.quantized ? PackCodes(rows, to) : PackPlain(scheme_, starts, to);
    });
  }

 private:
  int BlockDepth() const { return scheme_.groups_per_block() * kGroupValues; }
  Value* Blocks() { return e_.Div(weights_.depth, BlockDepth()); }

  void Decode(Value* col, Rows decoded) {
    e_.Loop(e_.Int(0), e_.Int(lanes_), 1, [&](Value* i) {
      const WeightRow row(e_, scheme_, weights_, e_.CreateAdd(col, i));
      Value* start = decoded.Row(e_, i);
      e_.Loop(e_.Int(0), Blocks(), 1, [&](Value* block) {
        Value* to = e_.At(start, block, BlockDepth() * kWordBytes);
        DecodeBlock(e_, scheme_, weights_, row, block, [&](int group, Value* values) {
          e_.Store(values, e_.At(to, group * kGroupValues * kWordBytes));
        });
      });
    });
  }

  void PackPlain(const Scheme& plain, const LlvmValues& rows, Value* to) {
    const int per_word = plain.depth_per_word();
    const int step = lanes_ * per_word;
    const int bytes = ByteSize(plain.weight);
    Value* whole = e_.Div(weights_.depth, step);
    e_.Loop(e_.Int(0), whole, 1, [&](Value* trip) {
      const auto load = [&](int row) {
        return ToWords(e_, plain,
                       e_.Load(plain.weight, step, e_.At(rows[row], trip, step * bytes)));
      };
      Value* lines = e_.At(to, trip, lanes_ * line_bytes_);
      Transpose(e_, load, lanes_,
                [&](int line, Value* words) { e_.Store(words, e_.At(lines, line * line_bytes_)); });
    });
    if (!ragged_) return;
    e_.Loop(e_.Mul(whole, step), weights_.depth, 1, [&](Value* depth) {
      Value* line = e_.At(to, e_.Div(depth, per_word), line_bytes_);
      Value* within = e_.CreateURem(depth, e_.Int(per_word));
      e_.If(e_.CreateIsNull(within), [&] { e_.Store(e_.Zeros(DType::kI32, lanes_), line); });
      for (int i = 0; i < lanes_; ++i) {
        Value* element = e_.Load(plain.weight, 1, e_.At(rows[i], depth, bytes));
        e_.Store(ToElements(e_, plain, element),
                 e_.At(e_.At(line, within, ByteSize(plain.right)), i * kWordBytes));
      }
    });
  }

  void PackCodes(const std::vector<WeightRow>& rows, Value* to) {
    const int group_bytes = LinesPerGroup(scheme_) * line_bytes_;
    e_.Loop(e_.Int(0), Blocks(), 1, [&](Value* block) {
      LlvmValues blocks, scale_addresses;
      for (const WeightRow& row : rows) {
        blocks.push_back(row.Block(block));
        scale_addresses.push_back(row.ScalesOf(block, blocks.back()));
      }
      ScaleReader scales(e_, scheme_, weights_, scale_addresses);
      Value* first_line = e_.At(to, block, scheme_.groups_per_block() * group_bytes);
      for (int group = 0; group < scheme_.groups_per_block(); ++group) {
        const auto put = [&](int line, Value* words) {
          e_.Store(words, e_.At(first_line, group * group_bytes + line * line_bytes_));
        };
        const std::vector<int> groups(lanes_, group);
        const auto [scale, offset] = scales.Read(groups);
        put(scheme_.words_per_group(), scale);
        if (offset) put(scheme_.words_per_group() + 1, offset);
        ReadCodes(e_, scheme_, blocks, groups, put);
      }
    });
  }

  Emitter& e_;
  const Scheme& scheme_;
  const Weights& weights_;
  const bool ragged_;
  const int lanes_;
  const int line_bytes_;
};

}  // namespace

void PackRows(Frame& frame, const Scheme& scheme, Weights weights, int64_t most_depth,
              int64_t depth_multiple, Rows panels) {
  Emitter& e = frame.emitter();
  const bool ragged =
      !scheme.format && depth_multiple % (e.isa().lanes * scheme.depth_per_word()) != 0;
  std::vector<Value**> arguments = weights.Fields();
  arguments.insert(arguments.end(), {&panels.base, &panels.pitch});
  Rows decoded{};
  if (scheme.format && !scheme.quantized) {
    decoded = frame.AllocateRows(e.isa().lanes, most_depth, DType::kF32);
    arguments.insert(arguments.end(), {&decoded.base, &decoded.pitch});
  }
  const std::string name =
      absl::StrCat("pack.", scheme.Name(), ragged ? ".ragged" : "", weights.ScalesName());
  CallOutlined(e, name, arguments, [&](Emitter& inside) {
    RowPacker(inside, scheme, weights, ragged).Pack(panels, decoded);
  });
}

void PackTile(Frame& frame, const Scheme& scheme, tile::Value right, Rows panels) {
  Emitter& e = frame.emitter();
  const tile::TileType& type = frame.type(right);
  const int per_word = scheme.depth_per_word();
  const int width = e.isa().panel_width();
  const bool whole_words = frame.RangeOf(type.valid_rows).multiple % per_word == 0;
  Value* end = frame.Index(type.valid_rows);
  e.Loop(e.Int(0), end, per_word, [&](Value* depth) {
    const Rows lines{e.At(panels.base, e.Div(depth, per_word), width * kWordBytes), panels.pitch};
    // Stale bytes could be subnormals, which are slow.
    if (frame.RangeOf(type.valid_cols).multiple % width != 0) {
      e.Store(e.Zeros(DType::kI32, width),
              lines.Row(e, e.Div(e.Add(frame.Index(type.valid_cols), -1), width)));
    }
    std::vector<RowReader> readers;
    for (int i = 0; i < per_word; ++i) {
      readers.emplace_back(frame, right, e.Min(e.Add(depth, i), e.Add(end, -1)));
    }
    ForEachVector(frame, type.valid_cols, [&](Value* col, int lanes) {
      LlvmValues parts;
      for (int i = 0; i < per_word; ++i) {
        Value* part = ToElements(e, scheme, readers[i].Read(col, lanes));
        Value* exists = whole_words || i == 0 ? e.getTrue() : e.CreateICmpSLT(e.Add(depth, i), end);
        parts.push_back(e.CreateSelect(exists, part, e.Zeros(scheme.right, lanes)));
      }
      Value* joined = e.Join(parts);
      const auto interleave = [&](int i) { return i / per_word + i % per_word * lanes; };
      e.Store(e.Shuffle(joined, joined, per_word * lanes, interleave), ColumnStart(e, lines, col));
    });
  });
}

}  // namespace tilejit::cpu
