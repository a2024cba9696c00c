#include "frontends/files/gguf.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <optional>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

#include "ir/formats/weight_format.h"
#include "ir/support/status.h"
#include "ir/types/dim.h"

// The format, in versions 2 and 3: the magic, the version and two counts; typed metadata; each
// tensor's name, sizes, type and offset; then, from the next aligned byte on, the tensors' data.
namespace tilejit::files {
namespace {

struct GgmlType {
  uint32_t id;
  absl::string_view name;
  std::optional<ir::DType> dtype = std::nullopt;
};

// GGUF's types that are not in the table of weight formats.
// clang-format off
constexpr GgmlType kGgmlTypes[] = {
    {0, "F32", ir::DType::kF32},    {1, "F16", ir::DType::kF16},      {30, "BF16", ir::DType::kBF16},
    {24, "I8", ir::DType::kI8},     {25, "I16", ir::DType::kI16},     {26, "I32", ir::DType::kI32},
    {27, "I64", ir::DType::kI64},   {9, "Q8_1"}, {15, "Q8_K"}, {28, "F64"},
};
// clang-format on

absl::StatusOr<ir::DType> FromGgmlType(uint32_t id) {
  for (ir::DType dtype : ir::QuantizedDTypes()) {
    if (ir::FormatOf(dtype).gguf_id == int64_t{id}) return dtype;
  }
  const GgmlType* type = std::ranges::find(kGgmlTypes, id, &GgmlType::id);
  const bool known = type != std::end(kGgmlTypes);
  if (known && type->dtype) return *type->dtype;
  return BadInput(
      "it holds ", known ? std::string(type->name) : absl::StrCat("ggml's type ", id),
      ", which no graph takes; use a file that has it in one of the types of llama-quantize");
}

// The types of metadata, by their numbers in the format.
// clang-format off
enum ValueType : uint8_t {
  kUint8Type, kInt8Type, kUint16Type, kInt16Type, kUint32Type, kInt32Type, kFloat32Type, kBoolType,
  kStringType, kArrayType, kUint64Type, kInt64Type, kFloat64Type,
};
// clang-format on
// Of each type that has a fixed size.
constexpr uint64_t kValueBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

class GgufReader {
 public:
  explicit GgufReader(const MappedFile& file)
      : file_(file), rest_(file.bytes.substr(0, kMaxGgufHeaderBytes)) {}

  // With `metadata`, it keeps the keys there.
  absl::StatusOr<StoredTensors> Read(GgufMetadata* metadata = nullptr) {
    TJ_RETURN_IF_ERROR(CheckVersion());
    TJ_ASSIGN_OR_RETURN(const uint64_t tensors, Number(8));
    TJ_ASSIGN_OR_RETURN(const uint64_t keys, Number(8));
    if (tensors > kMaxStoredTensors) {
      return BadInput("bad header: it lists more than ", kMaxStoredTensors, " tensors");
    }
    if (keys > kMaxKeys) return BadInput("bad header: it lists more than ", kMaxKeys, " keys");
    for (uint64_t i = 0; i < keys; ++i) TJ_RETURN_IF_ERROR(ReadKey(metadata));
    std::vector<Listed> listed;
    for (uint64_t i = 0; i < tensors; ++i) {
      TJ_ASSIGN_OR_RETURN(listed.emplace_back(), ReadListed());
    }
    return Place(std::move(listed));
  }

 private:
  struct Listed {
    absl::string_view name;
    StoredTensor tensor;
    int64_t offset = 0;
    int64_t bytes = 0;  // Stays 0 if we have no such type.
  };

  static constexpr int kDeepestArray = 16;
  static constexpr uint64_t kMaxKeys = 1'000'000;

  template <typename... Parts>
  static absl::Status BadTensor(absl::string_view name, const Parts&... parts) {
    return BadInput("bad header: tensor '", absl::CHexEscape(name.substr(0, 200)), "' ", parts...);
  }

  int64_t position() const { return rest_.data() - file_.bytes.data(); }

  absl::Status CheckRoom(uint64_t count, uint64_t each) const {
    if (count <= rest_.size() / each) return absl::OkStatus();
    if (count <= (file_.bytes.size() - position()) / each) {
      return BadInput("its GGUF header is damaged, or past the limit of ",
                      kMaxGgufHeaderBytes >> 20, " MiB");
    }
    return BadInput("its GGUF header is truncated or damaged at byte ", position(),
                    "; download or save it again");
  }

  absl::StatusOr<absl::string_view> Take(uint64_t count, uint64_t each = 1) {
    TJ_RETURN_IF_ERROR(CheckRoom(count, each));
    const absl::string_view taken = rest_.substr(0, count * each);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  absl::StatusOr<uint64_t> Number(int bytes) {
    TJ_ASSIGN_OR_RETURN(const absl::string_view taken, Take(bytes));
    return LittleEndian(taken);
  }

  absl::StatusOr<absl::string_view> String() {
    TJ_ASSIGN_OR_RETURN(const uint64_t length, Number(8));
    return Take(length);
  }

  // One past the range of int64 becomes its highest, which no later check lets through.
  absl::StatusOr<int64_t> Size() {
    TJ_ASSIGN_OR_RETURN(const uint64_t size, Number(8));
    return std::min<uint64_t>(size, ir::kOverflow);
  }

  absl::Status CheckVersion() {
    if (!absl::ConsumePrefix(&rest_, kGgufMagic)) {
      return BadInput("it does not start as a GGUF file does; download or save it again");
    }
    TJ_ASSIGN_OR_RETURN(const uint64_t version, Number(4));
    if (version == 2 || version == 3) return absl::OkStatus();
    if (version == 2 << 24 || version == 3 << 24) {
      return BadInput("it is a big-endian GGUF file; convert it with gguf-convert-endian");
    }
    return BadInput("it has GGUF version ", version, "; save it as version 2 or 3");
  }

  absl::Status ReadKey(GgufMetadata* metadata) {
    TJ_ASSIGN_OR_RETURN(const absl::string_view key, String());
    TJ_ASSIGN_OR_RETURN(const uint64_t type, Number(4));
    const absl::string_view start = rest_;
    TJ_RETURN_IF_ERROR(SkipValues(type, 1, 0));
    const GgufValue value = {type, start.substr(0, start.size() - rest_.size())};
    if (metadata && !metadata->emplace(key, value).second) {
      return BadInput("bad header: the key '", absl::CHexEscape(key.substr(0, 200)),
                      "' is listed twice; convert the model again");
    }
    if (key != "general.alignment") return absl::OkStatus();
    alignment_ = LittleEndian(value.bytes.substr(0, 4));
    if (type == kUint32Type && std::has_single_bit(alignment_)) return absl::OkStatus();
    return BadInput("bad header: general.alignment must be a uint32 and a power of two");
  }

  absl::Status SkipValues(uint64_t type, uint64_t count, int depth) {
    if (type >= std::size(kValueBytes)) return BadInput("bad header: no metadata has type ", type);
    if (depth > kDeepestArray) return BadInput("bad header: its arrays nest too deeply");
    if (type != kStringType && type != kArrayType) return Take(count, kValueBytes[type]).status();
    TJ_RETURN_IF_ERROR(CheckRoom(count, 8));  // Each has at least its length.
    for (uint64_t i = 0; i < count; ++i) {
      if (type == kStringType) {
        TJ_RETURN_IF_ERROR(String().status());
        continue;
      }
      TJ_ASSIGN_OR_RETURN(const uint64_t element_type, Number(4));
      TJ_ASSIGN_OR_RETURN(const uint64_t elements, Number(8));
      TJ_RETURN_IF_ERROR(SkipValues(element_type, elements, depth + 1));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Listed> ReadListed() {
    Listed listed;
    TJ_ASSIGN_OR_RETURN(listed.name, String());
    TJ_ASSIGN_OR_RETURN(const uint64_t rank, Number(4));
    if (rank > kMaxStoredRank) return BadTensor(listed.name, "has ", rank, " axes");
    engine::Extents& shape = listed.tensor.shape;
    shape.resize(rank);
    for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
      TJ_ASSIGN_OR_RETURN(*size, Size());
    }
    TJ_ASSIGN_OR_RETURN(const uint64_t type, Number(4));
    TJ_ASSIGN_OR_RETURN(listed.offset, Size());
    listed.tensor.dtype = FromGgmlType(type);
    if (!listed.tensor.dtype.ok()) return listed;
    const ir::DType dtype = *listed.tensor.dtype;
    if ((shape.empty() ? 1 : shape.back()) % ir::BlockValues(dtype) != 0) {
      return BadTensor(listed.name, "is ", Describe(dtype, shape), ", but its blocks hold ",
                       ir::BlockValues(dtype), " values");
    }
    listed.bytes = ByteCount(dtype, shape);
    return listed;
  }

  absl::StatusOr<StoredTensors> Place(std::vector<Listed> listed) const {
    const int64_t size = file_.bytes.size();
    const int64_t data_start = ir::RoundUp(position(), alignment_);
    std::ranges::sort(listed, {},
                      [](const Listed& one) { return std::pair(one.offset, one.bytes); });
    int64_t end = 0;
    for (const Listed& one : listed) {
      if (one.offset < end) return BadTensor(one.name, "overlaps the one before it");
      if (one.offset % alignment_ != 0) return BadTensor(one.name, "is not aligned");
      end = ir::SaturatingAdd(one.offset, one.bytes);
    }
    // Padding may follow, and a file of metadata alone need not reach its data.
    if (const int64_t needed = ir::SaturatingAdd(data_start, end); !listed.empty()) {
      TJ_RETURN_IF_ERROR(CheckFileSize(std::min(size, needed), needed));
    }
    StoredTensors tensors;
    for (Listed& one : listed) {
      one.tensor.data = file_.bytes.data() + data_start + one.offset;
      one.tensor.owner = file_.owner;
      one.tensor.omits_leading_ones = true;
      if (!tensors.emplace(one.name, std::move(one.tensor)).second) {
        return BadTensor(one.name, "is listed twice");
      }
    }
    return tensors;
  }

  const MappedFile& file_;
  absl::string_view rest_;
  uint64_t alignment_ = 32;
};

}  // namespace

absl::StatusOr<StoredTensors> ReadGguf(const MappedFile& file) {
  absl::StatusOr<StoredTensors> tensors = GgufReader(file).Read();
  TJ_RETURN_IF_ERROR(Prefixed(tensors.status(), file.path, ": "));
  return tensors;
}

GgufValue::Scalar GgufValue::scalar() const {
  const uint64_t bits = LittleEndian(bytes.substr(0, 8));
  switch (type) {
    case kInt8Type:
    case kInt16Type:
    case kInt32Type: {
      const uint64_t unused = 64 - 8 * bytes.size();
      return static_cast<int64_t>(bits << unused) >> unused;
    }
    case kFloat32Type:
      return double{std::bit_cast<float>(static_cast<uint32_t>(bits))};
    case kFloat64Type:
      return std::bit_cast<double>(bits);
    case kBoolType:
      return bits != 0;
    case kStringType:
      return std::string(bytes.substr(8));
    case kArrayType:
      return {};
    default:
      return static_cast<int64_t>(bits);
  }
}

// A list is its items' type in 4 bytes, their count in 8, and the items.
std::optional<int64_t> GgufValue::length() const {
  if (type != kArrayType) return std::nullopt;
  return LittleEndian(bytes.substr(4, 8));
}

GgufValue::Scalar GgufValue::At(int64_t index) const {
  if (index >= length().value_or(0)) return {};
  const uint64_t item_type = LittleEndian(bytes.substr(0, 4));
  const uint64_t size = kValueBytes[item_type];
  if (size == 0) return {};
  return GgufValue{item_type, bytes.substr(12 + index * size, size)}.scalar();
}

absl::StatusOr<GgufMetadata> ReadGgufMetadata(const MappedFile& file) {
  GgufMetadata metadata;
  TJ_RETURN_IF_ERROR(Prefixed(GgufReader(file).Read(&metadata).status(), file.path, ": "));
  return metadata;
}

absl::StatusOr<std::vector<std::string>> ListGgufParts(const std::string& path) {
  const auto ending = [](int part, int parts) {
    return absl::StrFormat("-%05d-of-%05d.gguf", part, parts);
  };
  const size_t stem = path.size() - std::min(path.size(), ending(1, 1).size());
  const absl::string_view given = absl::string_view(path).substr(stem);
  int part = 0;
  int parts = 0;
  const bool is_part = given.size() == ending(1, 1).size() &&
                       absl::SimpleAtoi(given.substr(1, 5), &part) &&
                       absl::SimpleAtoi(given.substr(10, 5), &parts) &&
                       given == ending(part, parts) && 1 <= part && part <= parts;
  if (!is_part) return std::vector{path};

  std::vector<std::string> paths;
  for (int i = 1; i <= parts; ++i) paths.push_back(path.substr(0, stem) + ending(i, parts));
  for (const std::string& other : paths) {
    if (std::error_code error; other != path && !std::filesystem::exists(other, error)) {
      return BadInput(path, ": it is one of ", parts, " parts, and ", other, " is missing; ",
                      "download that too, or rename this one to use it alone");
    }
  }
  return paths;
}

}  // namespace tilejit::files
