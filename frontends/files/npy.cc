#include "frontends/files/npy.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

#include "ir/support/status.h"
#include "ir/types/dim.h"

namespace tilejit::files {
namespace {

struct Header {
  absl::string_view descr;
  bool fortran_order;
  engine::Extents shape;
};

// Reads the header, a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape':
// (3,)}.
class HeaderReader {
 public:
  explicit HeaderReader(absl::string_view text) : rest_(text) {}

  std::optional<Header> Read() {
    std::optional<absl::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<engine::Extents> shape;
    if (!Take("{")) return std::nullopt;
    while (!Take("}")) {
      const std::optional<absl::string_view> key = ReadString();
      if (!key || !Take(":")) return std::nullopt;
      if (*key == "descr") descr = ReadString();
      if (*key == "fortran_order") fortran_order = ReadBool();
      if (*key == "shape") shape = ReadShape();
      if (!Take(",") && !absl::StartsWith(rest_, "}")) return std::nullopt;
    }
    if (!descr || !fortran_order || !shape) return std::nullopt;
    return Header{*descr, *fortran_order, *shape};
  }

 private:
  bool Take(absl::string_view text) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, text);
  }

  absl::string_view TakeUpTo(absl::string_view stops) {
    const absl::string_view text = rest_.substr(0, rest_.find_first_of(stops));
    rest_.remove_prefix(text.size());
    return text;
  }

  std::optional<absl::string_view> ReadString() {
    for (absl::string_view quote : {"'", "\""}) {
      if (!Take(quote)) continue;
      const absl::string_view text = TakeUpTo(quote);
      if (Take(quote)) return text;
    }
    return std::nullopt;
  }

  std::optional<bool> ReadBool() {
    if (Take("True")) return true;
    if (Take("False")) return false;
    return std::nullopt;
  }

  std::optional<engine::Extents> ReadShape() {
    engine::Extents shape;
    if (!Take("(")) return std::nullopt;
    while (!Take(")")) {
      int64_t size;
      if (!absl::SimpleAtoi(TakeUpTo(",)L"), &size) || size < 0) return std::nullopt;
      if (shape.size() == kMaxStoredRank) return std::nullopt;
      shape.push_back(size);
      Take("L");  // Python 2 wrote its long integers so.
      Take(",");
    }
    return shape;
  }

  absl::string_view rest_;
};

absl::StatusOr<ir::DType> ParseDescr(absl::string_view descr) {
  using enum ir::DType;
  // NumPy has no bfloat16: it saves that of ml_dtypes as two opaque bytes.
  static constexpr std::pair<absl::string_view, ir::DType> kCodes[] = {
      {"b1", kBool}, {"u1", kU8},  {"i1", kI8},   {"i2", kI16}, {"i4", kI32},
      {"i8", kI64},  {"f2", kF16}, {"V2", kBF16}, {"f4", kF32}};
  const bool has_order = !descr.empty() && absl::StrContains("<>|=", descr[0]);
  const absl::string_view code = descr.substr(has_order);
  for (const auto& [known, dtype] : kCodes) {
    if (code == known) return dtype;
  }
  if (code == "f8") {
    return BadInput("it holds float64, which no graph takes; save x.astype(numpy.float32)");
  }
  return BadInput("it holds the NumPy type '", absl::CHexEscape(descr.substr(0, 40)),
                  "'; convert it to float32, float16, int8, int16, int32, int64, uint8 or bool");
}

// The header's text, which ends where the data begins.
absl::StatusOr<absl::string_view> FindHeader(absl::string_view bytes) {
  constexpr size_t kLengthAt = kNpyMagic.size() + 2;
  if (bytes.size() < kLengthAt + 4) return BadInput("it is truncated inside its header");
  const int version = static_cast<uint8_t>(bytes[kNpyMagic.size()]);
  if (version < 1 || version > 3) {
    return BadInput("it has .npy version ", version, ", and we read 1 to 3");
  }
  const size_t length_bytes = version == 1 ? 2 : 4;
  const uint64_t length = LittleEndian(bytes.substr(kLengthAt, length_bytes));
  if (length > kMaxNpyHeaderBytes) {
    return BadInput("its header has ", length, " bytes, and the limit is ", kMaxNpyHeaderBytes);
  }
  const absl::string_view text = bytes.substr(kLengthAt + length_bytes, length);
  if (text.size() < length) return BadInput("it is truncated inside its header");
  return text;
}

std::string ToRowMajor(absl::string_view data, const engine::Extents& shape, int element_bytes) {
  std::string result(data.size(), '\0');
  engine::Extents index(shape.size(), 0);
  for (size_t from = 0; from < data.size(); from += element_bytes) {
    int64_t to = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) to = to * shape[axis] + index[axis];
    std::copy_n(&data[from], element_bytes, &result[to * element_bytes]);
    for (size_t axis = 0; axis < shape.size() && ++index[axis] == shape[axis]; ++axis) {
      index[axis] = 0;
    }
  }
  return result;
}

void SwapBytes(std::string& data, int element_bytes) {
  for (auto element = data.begin(); element != data.end(); element += element_bytes) {
    std::reverse(element, element + element_bytes);
  }
}

absl::StatusOr<StoredTensor> Read(const MappedFile& file) {
  TJ_ASSIGN_OR_RETURN(const absl::string_view text, FindHeader(file.bytes));
  const std::optional<Header> header = HeaderReader(text).Read();
  if (!header) {
    return BadInput("its header does not describe a plain array: ",
                    absl::CHexEscape(absl::StripAsciiWhitespace(text).substr(0, 100)));
  }
  TJ_ASSIGN_OR_RETURN(const ir::DType dtype, ParseDescr(header->descr));
  const int64_t start = text.end() - file.bytes.begin();
  TJ_RETURN_IF_ERROR(
      CheckFileSize(file.bytes.size(), ir::SaturatingAdd(start, ByteCount(dtype, header->shape))));

  const absl::string_view data = file.bytes.substr(start);
  const bool big_endian = header->descr[0] == '>';
  if (!header->fortran_order && !big_endian) {
    return StoredTensor{dtype, header->shape, data.data(), file.owner};
  }
  const int element_bytes = ir::ByteSize(dtype);
  auto copy = std::make_shared<std::string>(
      header->fortran_order ? ToRowMajor(data, header->shape, element_bytes) : std::string(data));
  if (big_endian) SwapBytes(*copy, element_bytes);
  return StoredTensor{dtype, header->shape, copy->data(), copy};
}

}  // namespace

absl::StatusOr<StoredTensor> ReadNpy(const MappedFile& file) {
  absl::StatusOr<StoredTensor> tensor = Read(file);
  TJ_RETURN_IF_ERROR(Prefixed(tensor.status(), file.path, ": "));
  return tensor;
}

}  // namespace tilejit::files
