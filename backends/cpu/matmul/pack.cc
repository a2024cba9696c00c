#include "backends/cpu/matmul/pack.h"

#include "absl/strings/str_cat.h"

#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/emit/transpose.h"
#include "backends/cpu/matmul/group_sums.h"
#include "backends/cpu/matmul/instructions.h"
#include "backends/cpu/matmul/microkernel.h"
#include "backends/cpu/matmul/panels.h"
#include "backends/cpu/rows/row_reader.h"
#include "backends/cpu/weights/column_decoder.h"
#include "backends/cpu/weights/staged_factors.h"

namespace tilejit::cpu {
namespace {

using ir::DType;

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

  void Pack(Rows panels) {
    const int width = e_.isa().panel_width();
    // A packed weight may end inside a panel, and its last vector then stands in for the rest.
    Value* last = e_.RoundDown(e_.Add(weights_.count, -1), lanes_);
    e_.Loop(e_.Int(0), e_.Mul(e_.CeilDiv(weights_.count, width), width), lanes_, [&](Value* col) {
      Value* first = weights_.packed ? e_.Min(col, last) : col;
      if (weights_.staged) StageFactors(e_, weights_, first, weights_.staged->base);
      const WeightRows rows(e_, weights_, first, lanes_);
      Value* to = ColumnStart(e_, panels, col);
      scheme_.format ? PackQuantized(rows, to) : PackPlain(rows.starts(), to);
    });
  }

 private:
  void PackPlain(const LlvmValues& rows, Value* to) {
    const int per_word = scheme_.depth_per_word();
    const int step = lanes_ * per_word;
    const int bytes = ByteSize(scheme_.weight);
    Value* whole = e_.Div(weights_.depth, step);
    e_.Loop(e_.Int(0), whole, 1, [&](Value* trip) {
      const auto load = [&](int row) {
        return ToWords(e_, scheme_,
                       e_.Load(scheme_.weight, step, e_.At(rows[row], trip, step * bytes)));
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
        Value* element = e_.Load(scheme_.weight, 1, e_.At(rows[i], depth, bytes));
        e_.Store(ToElements(e_, scheme_, element),
                 e_.At(e_.At(line, within, ByteSize(scheme_.right)), i * kWordBytes));
      }
    });
  }

  void PackQuantized(const WeightRows& rows, Value* to) {
    const ir::WeightFormat& format = *scheme_.format;
    const int values = format.unit_values(), group = GroupValues(format, weights_);
    e_.Loop(e_.Int(0), e_.Div(weights_.depth, values), 1, [&](Value* unit) {
      ColumnDecoder decoder(e_, format, rows, unit);
      Value* lines = e_.At(to, unit, PanelBytes(e_.isa(), scheme_, values));
      for (int first = 0; first < values; first += group) {
        if (scheme_.quantizes_left) {
          PackCodes(decoder, first, e_.At(lines, PanelBytes(e_.isa(), scheme_, first)));
        } else {
          decoder.ForEachValue(first, [&](int value, Value* floats) {
            e_.Store(floats, e_.At(lines, value * line_bytes_));
          });
        }
      }
    });
  }

  void PackCodes(ColumnDecoder& decoder, int first, Value* lines) {
    const auto put = [&](int line, Value* words) {
      e_.Store(words, e_.At(lines, line * line_bytes_));
    };
    ForEachWordOfGroup(e_, scheme_, {&decoder}, first,
                       [&](int word, const LlvmValues& vectors) { put(word, vectors[0]); });
    const ScaleFactors factors = decoder.Factors(first);
    put(scheme_.words_per_group(), factors.ScaleOrOne(e_, lanes_));
    if (scheme_.has_offsets) put(scheme_.words_per_group() + 1, factors.Offset(e_));
  }

  Emitter& e_;
  const Scheme& scheme_;
  const Weights& weights_;
  const bool ragged_;
  const int lanes_;
  const int line_bytes_;
};

}  // namespace

void PackRows(Emitter& e, const Scheme& scheme, Weights weights, int64_t depth_multiple,
              Rows panels) {
  const bool ragged =
      !scheme.format && depth_multiple % (e.isa().lanes * scheme.depth_per_word()) != 0;
  std::vector<Value**> arguments = weights.Fields();
  arguments.insert(arguments.end(), {&panels.base, &panels.pitch});
  const std::string name =
      absl::StrCat("pack.", scheme.Name(), ragged ? ".ragged" : "", weights.Name());
  CallOutlined(e, name, arguments,
               [&](Emitter& inside) { RowPacker(inside, scheme, weights, ragged).Pack(panels); });
}

void PackTile(Frame& frame, const Scheme& scheme, tile::Value right, Rows panels) {
  Emitter& e = frame.emitter();
  const tile::TileType& type = frame.type(right);
  const int per_word = scheme.depth_per_word();
  const int width = e.isa().panel_width();
  const bool whole_words = frame.RangeOf(type.valid_rows).multiple % per_word == 0;
  // The processor does not foresee short pieces of rows that lie far apart.
  constexpr int kRowsAhead = 32;
  const std::optional<Rows> source = frame.InMemory(right);
  Value* end = frame.Index(type.valid_rows);
  e.Loop(e.Int(0), end, per_word, [&](Value* depth) {
    const Rows lines{e.At(panels.base, e.Div(depth, per_word), width * kWordBytes), panels.pitch};
    // Stale bytes could be subnormals, which are slow.
    if (frame.RangeOf(type.valid_cols).multiple % width != 0) {
      e.Store(e.Zeros(DType::kI32, width),
              lines.Row(e, e.Div(e.Add(frame.Index(type.valid_cols), -1), width)));
    }
    for (int i = 0; source && i < per_word; ++i) {
      for (int at = 0; at < type.cols * ByteSize(type.dtype); at += kCacheLine) {
        e.Prefetch(e.At(source->Row(e, e.Add(depth, kRowsAhead + i)), at), /*level=*/2);
      }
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
