#include "backends/cpu/panels.h"

#include "backends/cpu/lanes.h"
#include "backends/cpu/row_reader.h"
#include "backends/cpu/scalar_ops.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

// Transposes a square of words. Each stage swaps one bit between the vector's and the lane's
// number.
void Transpose(Emitter& e, LlvmValues& vectors) {
  const int lanes = vectors.size();
  for (int bit = lanes / 2; bit > 0; bit /= 2) {
    for (int i = 0; i < lanes; ++i) {
      if (i & bit) continue;
      Value* a = vectors[i];
      Value* b = vectors[i + bit];
      vectors[i] =
          e.Shuffle(a, b, lanes, [&](int lane) { return lane & bit ? lanes + lane - bit : lane; });
      vectors[i + bit] =
          e.Shuffle(a, b, lanes, [&](int lane) { return lane & bit ? lanes + lane : lane + bit; });
    }
  }
}

class Packer {
 public:
  Packer(Frame& frame, tile::Value right, WordFormat format)
      : frame_(frame),
        e_(frame.emitter()),
        right_(right),
        type_(frame.type(right)),
        format_(format),
        lanes_(e_.isa().lanes),
        width_(e_.isa().panel_width()) {
    const int64_t bytes = ir::CeilDiv(type_.rows, format.per_word()) * width_ * kWordBytes;
    panels_ = {frame.Allocate(ir::CeilDiv(type_.cols, width_) * bytes), e_.Int(bytes)};
  }

  Rows Pack() {
    const auto* load = frame_.recipe(right_).As<tile::op::Load>();
    Value* done = e_.Int(0);
    if (load && load->from.row_stride == 1 && !load->ids && type_.rows >= BlockDepth()) {
      done = e_.RoundDown(frame_.Index(type_.valid_rows), BlockDepth());
      PackTransposing(load->from, done);
      if (frame_.RangeOf(type_.valid_rows).multiple % BlockDepth() == 0) return panels_;
    }
    PackByRows(done);
    return panels_;
  }

 private:
  // bf16 is transposed in pairs and widened afterwards, which halves the shuffles.
  bool InPairs() const { return type_.dtype == DType::kBF16; }
  int BlockDepth() const { return lanes_ * (InPairs() ? 2 : format_.per_word()); }

  Value* PaddedCols() { return e_.Mul(e_.CeilDiv(frame_.Index(type_.valid_cols), width_), width_); }

  // Where the word of this depth and column goes.
  Value* Slot(Value* depth, Value* col) {
    Value* panel = panels_.Row(e_, e_.CreateUDiv(col, e_.Int(width_)));
    Value* line =
        e_.At(panel, e_.CreateUDiv(depth, e_.Int(format_.per_word())), width_ * kWordBytes);
    return e_.At(line, e_.CreateURem(col, e_.Int(width_)), kWordBytes);
  }

  // For [N, K] weights, over depths [0, end). The last column stands in for the padding.
  void PackTransposing(const tile::Address& from, Value* end) {
    const Rows weights{frame_.Element(from.buffer, from.offset, from.slice),
                       frame_.Bytes(from.col_stride, type_.dtype)};
    Value* last = e_.Add(frame_.Index(type_.valid_cols), -1);
    e_.Loop(e_.Int(0), PaddedCols(), lanes_, [&](Value* col) {
      LlvmValues rows;
      for (int i = 0; i < lanes_; ++i)
        rows.push_back(weights.Row(e_, e_.Min(e_.Add(col, i), last)));
      Value* first_slot = Slot(e_.Int(0), col);
      e_.Loop(e_.Int(0), end, BlockDepth(), [&](Value* depth) {
        LlvmValues block;
        for (Value* row : rows) {
          Value* pointer = e_.At(row, depth, ByteSize(type_.dtype));
          block.push_back(InPairs() ? e_.Load(DType::kI32, lanes_, pointer)
                                    : LoadWords(e_, format_, type_.dtype, lanes_, pointer));
        }
        Transpose(e_, block);
        Value* slot = e_.At(first_slot, depth, width_ * kWordBytes / format_.per_word());
        const auto put = [&](Value* words) {
          e_.Store(words, std::exchange(slot, e_.At(slot, width_ * kWordBytes)));
        };
        for (Value* words : block) {
          if (InPairs()) put(Lanes(e_, words).ShiftLeft(16));
          put(InPairs() ? Lanes(e_, words).Masked(~0xFFFF) : words);
        }
      });
    });
  }

  // For any strides, from depth `begin` on. The padding is zeros.
  void PackByRows(Value* begin) {
    Value* end = frame_.Index(type_.valid_rows);
    const bool padded = frame_.RangeOf(type_.valid_cols).multiple % width_ != 0;
    e_.Loop(begin, end, format_.per_word(), [&](Value* depth) {
      if (padded)
        e_.Store(e_.Zeros(format_.sum, width_), Slot(depth, e_.Add(PaddedCols(), -width_)));
      // At an odd end, the last row stands in for its partner. The left operand has a zero there.
      std::vector<RowReader> readers;
      for (int i = 0; i < format_.per_word(); ++i) {
        readers.emplace_back(frame_, right_, e_.Min(e_.Add(depth, i), e_.Add(end, -1)));
      }
      ForEachVector(frame_, type_.valid_cols, [&](Value* col, int lanes) {
        LlvmValues parts;
        for (RowReader& reader : readers) {
          parts.push_back(EmitCast(e_, reader.Read(col, lanes), type_.dtype, format_.element));
        }
        const auto interleave = [&](int lane) { return lane / 2 + lane % 2 * lanes; };
        e_.Store(
            parts.size() == 1 ? parts[0] : e_.Shuffle(parts[0], parts[1], 2 * lanes, interleave),
            Slot(depth, col));
      });
    });
  }

  Frame& frame_;
  Emitter& e_;
  const tile::Value right_;
  const tile::TileType& type_;
  const WordFormat format_;
  const int lanes_;
  const int width_;
  Rows panels_;
};

}  // namespace

Rows PackPanels(Frame& frame, tile::Value right, WordFormat format) {
  return Packer(frame, right, format).Pack();
}

}  // namespace tilejit::cpu
