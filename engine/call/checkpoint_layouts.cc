#include "engine/call/checkpoint_layouts.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"

#include "engine/call/layout.h"
#include "ir/support/status.h"
#include "ir/types/dim.h"

namespace tilejit::engine {

struct CheckpointLayout {
  enum Axis : uint8_t { kN, kK };

  absl::string_view name;
  ir::DType word = ir::DType::kI32;
  int bits = 4;
  Axis stored_first;  // The axis of the result that is the file's first.
  Axis in_word;       // The axis along which codes share a word.
  std::array<uint8_t, 8> fields = {0, 1, 2, 3, 4, 5, 6, 7};  // Where a word holds each code.
  bool twos_complement = false;  // Otherwise a code is its value plus half of its range.
  int stored_less = 0;           // GPTQ's first format stores a zero point less one, wrapped.
  ir::DType result;

  int codes_in_word() const { return 8 * ir::ByteSize(word) / bits; }
};

namespace {

constexpr std::array<uint8_t, 8> kAwqFields = {0, 4, 1, 5, 2, 6, 3, 7};

constexpr auto kCheckpointLayouts = [] {
  using enum CheckpointLayout::Axis;
  using enum ir::DType;
  // clang-format off
  return std::to_array<CheckpointLayout>({
      {.name = "gptq", .stored_first = kK, .in_word = kK, .result = kI4},
      {.name = "gptq_zeros", .stored_first = kK, .in_word = kN, .stored_less = 1, .result = kI8},
      {.name = "gptq_v2_zeros", .stored_first = kK, .in_word = kN, .result = kI8},
      {.name = "gptq8", .bits = 8, .stored_first = kK, .in_word = kK, .result = kI8},
      {.name = "gptq8_zeros", .bits = 8, .stored_first = kK, .in_word = kN, .stored_less = 1,
       .result = kI8},
      {.name = "gptq8_v2_zeros", .bits = 8, .stored_first = kK, .in_word = kN, .result = kI8},
      {.name = "awq", .stored_first = kK, .in_word = kN, .fields = kAwqFields, .result = kI4},
      {.name = "awq_zeros", .stored_first = kK, .in_word = kN, .fields = kAwqFields, .result = kI8},
      {.name = "compressed_zeros", .stored_first = kN, .in_word = kN, .result = kI8},
      {.name = "compressed8", .bits = 8, .stored_first = kN, .in_word = kK, .result = kI8},
      {.name = "compressed8_zeros", .bits = 8, .stored_first = kN, .in_word = kN, .result = kI8},
      {.name = "modelslim", .word = kI8, .stored_first = kN, .in_word = kN,
       .twos_complement = true, .result = kI4},
  });
  // clang-format on
}();

// The rows of the result that are converted at a time: whole words, whose codes stay in cache.
constexpr int64_t kConvertedRows = 32;

// A matrix of words, with the result's axes.
struct StoredWords {
  const char* data;
  int64_t row_bytes;
  int64_t column_bytes;
};

// Writes the codes of rows [first, first + rows) as bytes, in rows of `depth`.
template <typename Word>
void SpreadCodes(const CheckpointLayout& layout, const StoredWords& words, int64_t first,
                 int64_t rows, int64_t depth, uint8_t* codes) {
  const int count = layout.codes_in_word();
  const bool along_rows = layout.in_word == CheckpointLayout::kK;
  const int64_t row_step = along_rows ? 1 : count, column_step = along_rows ? count : 1;
  const int64_t columns = depth / column_step;
  const uint32_t mask = (1U << layout.bits) - 1;
  const uint32_t sign = layout.twos_complement ? 1U << (layout.bits - 1) : 0;
  std::vector<Word> line(columns);
  for (int64_t row = 0; row < rows; row += row_step) {
    const char* start = words.data + (first + row) / row_step * words.row_bytes;
    for (int64_t i = 0; i < columns; ++i) {
      std::memcpy(&line[i], start + i * words.column_bytes, sizeof(Word));
    }
    for (int code = 0; code < count; ++code) {
      const int shift = layout.fields[code] * layout.bits;
      uint8_t* out = codes + row * depth + code * (along_rows ? 1 : depth);
      for (const Word word : line) {
        *out = ((word >> shift) & mask) ^ sign;
        out += column_step;
      }
    }
  }
}

void WriteConvertedRow(const CheckpointLayout& layout, absl::Span<const uint8_t> codes, char* to) {
  if (layout.result == ir::DType::kI4) {
    for (size_t k = 0; k < codes.size() / 2; ++k) {
      to[k] = static_cast<char>(codes[2 * k] | codes[2 * k + 1] << 4);
    }
    return;
  }
  const int half = 1 << (layout.bits - 1), less = layout.stored_less;
  std::ranges::transform(codes, to, [=](int code) {
    return static_cast<char>(((code + less) & (2 * half - 1)) - half);
  });
}

absl::StatusOr<TensorLayout> PlainHostLayout(absl::string_view name, const Tensor& tensor) {
  TJ_ASSIGN_OR_RETURN(const TensorLayout layout, LayoutOf(name, tensor));
  if (tensor.device.kind != Device::kHost || tensor.sliced || tensor.packing ||
      (layout.bytes > 0 && tensor.data == nullptr)) {
    return BadInput("'", name, "' must be one block of the host's memory, and not packed");
  }
  return layout;
}

absl::StatusOr<std::vector<int32_t>> ReadColumnOrder(const Tensor& order, int64_t depth) {
  TJ_ASSIGN_OR_RETURN(const TensorLayout layout, PlainHostLayout("order", order));
  if (order.dtype != ir::DType::kI32 || order.shape != Extents{depth}) {
    return BadInput("'order' must be i32[", depth, "], with one entry for each column");
  }
  std::vector<int32_t> columns(depth);
  for (int64_t k = 0; k < depth; ++k) {
    const char* entry = static_cast<const char*>(order.data) + k * layout.strides[0] * 4;
    std::memcpy(&columns[k], entry, 4);
    if (columns[k] < 0 || columns[k] >= depth) {
      return BadInput("'order' names column ", columns[k], " of ", depth, "; give the positions ",
                      "that sort g_idx");
    }
  }
  return columns;
}

}  // namespace

absl::StatusOr<const CheckpointLayout*> FindCheckpointLayout(absl::string_view name) {
  const auto found = std::ranges::find(kCheckpointLayouts, name, &CheckpointLayout::name);
  if (found != kCheckpointLayouts.end()) return &*found;
  const auto append = [](std::string* out, const CheckpointLayout& layout) {
    absl::StrAppend(out, layout.name);
  };
  return BadInput("the layout '", absl::CHexEscape(name.substr(0, 100)), "' is not one of ",
                  absl::StrJoin(kCheckpointLayouts, ", ", append));
}

absl::StatusOr<TensorType> ConvertedType(const CheckpointLayout& layout, const TensorType& stored) {
  TJ_RETURN_IF_ERROR(CheckSizes("from", stored.shape));
  if (stored.dtype != layout.word || stored.shape.size() != 2) {
    return BadInput("the layout ", layout.name, " is a matrix of ", Name(layout.word), ", not ",
                    Name(stored.dtype), ToString(stored.shape));
  }
  Extents shape = stored.shape;
  if (layout.stored_first == CheckpointLayout::kK) std::ranges::reverse(shape);
  shape[layout.in_word] = ir::SaturatingMultiply(shape[layout.in_word], layout.codes_in_word());
  TJ_RETURN_IF_ERROR(CheckSizes("to", shape));
  if (shape[1] % ir::BlockValues(layout.result) != 0) {
    return BadInput("rows of ", shape[1], " codes do not fill whole bytes; pad the weight");
  }
  return TensorType{layout.result, shape};
}

absl::Status ConvertFromCheckpoint(const CheckpointLayout& layout, const Tensor& stored,
                                   const Tensor* order, const Tensor& to) {
  TJ_ASSIGN_OR_RETURN(const TensorType type, ConvertedType(layout, {stored.dtype, stored.shape}));
  TJ_ASSIGN_OR_RETURN(const TensorLayout source, PlainHostLayout("from", stored));
  TJ_ASSIGN_OR_RETURN(const TensorLayout target, PlainHostLayout("to", to));
  if (TensorType{to.dtype, to.shape} != type || target.storage.strided_axes != 0) {
    return BadInput("'to' must be a dense ", Name(type.dtype), ToString(type.shape));
  }
  if (target.bytes == 0) return absl::OkStatus();
  if (MayOverlap(stored.data, source, to.data, target)) {
    return BadInput("'from' and 'to' overlap; give them separate memory");
  }
  const int64_t depth = type.shape[1];
  std::vector<int32_t> columns;
  if (order != nullptr) {
    TJ_ASSIGN_OR_RETURN(columns, ReadColumnOrder(*order, depth));
  }
  const StoredWords words = {static_cast<const char*>(stored.data),
                             source.strides[layout.stored_first] * source.element_bytes,
                             source.strides[1 - layout.stored_first] * source.element_bytes};
  const auto spread = layout.word == ir::DType::kI32 ? SpreadCodes<uint32_t> : SpreadCodes<uint8_t>;
  std::vector<uint8_t> codes(std::min(kConvertedRows, type.shape[0]) * depth);
  std::vector<uint8_t> ordered(columns.size());
  char* out = static_cast<char*>(const_cast<void*>(to.data));
  for (int64_t first = 0; first < type.shape[0]; first += kConvertedRows) {
    const int64_t rows = std::min(kConvertedRows, type.shape[0] - first);
    spread(layout, words, first, rows, depth, codes.data());
    for (int64_t row = 0; row < rows; ++row, out += target.bytes / type.shape[0]) {
      const absl::Span<const uint8_t> line(&codes[row * depth], depth);
      std::ranges::transform(columns, ordered.begin(), [&](int32_t k) { return line[k]; });
      WriteConvertedRow(layout, order == nullptr ? line : ordered, out);
    }
  }
  return absl::OkStatus();
}

}  // namespace tilejit::engine
