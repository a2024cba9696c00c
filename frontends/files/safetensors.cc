#include "frontends/files/safetensors.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"

#include "frontends/files/json.h"
#include "frontends/files/write_file.h"
#include "frontends/text/dtype_names.h"
#include "ir/support/status.h"
#include "ir/types/dim.h"

// The format: the header's length in 8 bytes; the header, a JSON object that gives each tensor's
// type, shape and byte range; then the tensors' bytes, with no gap and no overlap.
namespace tilejit::files {
namespace {

constexpr int kLengthBytes = 8;
constexpr absl::string_view kMetadataKey = "__metadata__";

struct Entry {
  std::string dtype;
  engine::Extents shape;
  absl::InlinedVector<int64_t, 2> offsets;
};
using Entries = std::map<std::string, Entry>;

absl::Status NotSafetensors(absl::string_view bytes) {
  if (bytes.empty()) return BadInput("it is empty");
  if (absl::StartsWith(bytes, "PK\x03\x04") || absl::StartsWith(bytes, "\x80\x02")) {
    return BadInput("it is a zip archive or a pickle, as .npz and PyTorch files are; save the ",
                    "tensors with safetensors, or each with numpy.save");
  }
  return BadInput("it is not a safetensors, GGUF or .npy file: it starts with \"",
                  absl::CHexEscape(bytes.substr(0, 16)), "\"");
}

absl::StatusOr<absl::string_view> FindJsonHeader(absl::string_view bytes) {
  if (bytes.size() < kLengthBytes) return NotSafetensors(bytes);
  const uint64_t length = LittleEndian(bytes.substr(0, kLengthBytes));
  const absl::string_view header = bytes.substr(kLengthBytes, length);
  if (!absl::StartsWith(absl::StripLeadingAsciiWhitespace(header), "{")) {
    return NotSafetensors(bytes);
  }
  if (length > kMaxJsonBytes) {
    return BadInput("its header has ", length, " bytes, and the limit is ", kMaxJsonBytes);
  }
  if (header.size() < length) {
    return BadInput("it is truncated inside its header; download or save it again");
  }
  return header;
}

// Returns false if the value does not belong in that field. Unknown fields are passed over.
bool Record(absl::Span<const std::string> keys, const JsonScalar& value, Entry& entry) {
  if (keys.size() < 2) return false;
  if (keys[1] == "dtype") {
    const auto* text = std::get_if<absl::string_view>(&value);
    if (text == nullptr || keys.size() != 2 || !entry.dtype.empty()) return false;
    entry.dtype = std::string(text->substr(0, 40));
  } else if (keys[1] == "shape" || keys[1] == "data_offsets") {
    const auto* number = std::get_if<int64_t>(&value);
    if (number == nullptr || keys.size() != 3) return false;
    keys[1] == "shape" ? entry.shape.push_back(*number) : entry.offsets.push_back(*number);
  }
  return entry.offsets.size() <= 2;
}

absl::Status Malformed(absl::string_view name) {
  return BadInput("tensor '", absl::CHexEscape(name.substr(0, 200)),
                  "' needs one dtype, one shape and two data_offsets in order, none negative");
}

absl::StatusOr<Entries> ParseHeader(absl::string_view header) {
  Entries entries;
  const auto visit = [&](absl::Span<const std::string> keys, const JsonScalar& value) {
    if (keys[0] == kMetadataKey) return absl::OkStatus();
    Entry& entry = entries[keys[0]];
    if (!Record(keys, value, entry)) return Malformed(keys[0]);
    if (entry.shape.size() > kMaxStoredRank) {
      return BadInput("tensor '", keys[0].substr(0, 200), "' has more than ", kMaxStoredRank,
                      " axes");
    }
    if (entries.size() <= kMaxStoredTensors) return absl::OkStatus();
    return BadInput("it lists more than ", kMaxStoredTensors, " tensors");
  };
  TJ_RETURN_IF_ERROR(Prefixed(WalkJsonObject(header, visit), "bad header: "));
  for (const auto& [name, entry] : entries) {
    if (entry.dtype.empty() || entry.offsets.size() != 2 || entry.offsets[0] > entry.offsets[1]) {
      return Prefixed(Malformed(name), "bad header: ");
    }
  }
  return entries;
}

// The number of bytes that the tensors cover.
absl::StatusOr<int64_t> CheckRanges(const Entries& entries) {
  std::vector<std::tuple<int64_t, int64_t, absl::string_view>> ranges;
  for (const auto& [name, entry] : entries) {
    ranges.emplace_back(entry.offsets[0], entry.offsets[1], name);
  }
  std::ranges::sort(ranges);
  int64_t covered = 0;
  for (const auto& [begin, end, name] : ranges) {
    if (begin != covered) {
      return BadInput("bad header: tensor '", name, "' starts at offset ", begin, ", not ", covered,
                      "; the format allows no gap or overlap");
    }
    covered = end;
  }
  return covered;
}

absl::StatusOr<ir::DType> ParseDType(absl::string_view name) {
  const std::optional<ir::DType> dtype = text::FindDType(name);
  if (dtype && !ir::IsQuantized(*dtype)) return *dtype;
  if (name == "F8_E4M3") return ir::DType::kE4M3;
  if (name == "F8_E8M0") return ir::DType::kE8M0;
  if (name == "F4") return ir::DType::kE2M1;
  if (name == "F64") return BadInput("it holds float64 (F64), which no graph takes; save float32");
  return BadInput("it holds ", absl::CHexEscape(name),
                  ", which no graph takes; convert it to the type that the graph declares");
}

absl::StatusOr<StoredTensors> ReadTensors(const MappedFile& file) {
  TJ_ASSIGN_OR_RETURN(const absl::string_view header, FindJsonHeader(file.bytes));
  TJ_ASSIGN_OR_RETURN(const Entries entries, ParseHeader(header));
  TJ_ASSIGN_OR_RETURN(const int64_t covered, CheckRanges(entries));
  TJ_RETURN_IF_ERROR(
      CheckFileSize(file.bytes.size(), ir::SaturatingAdd(kLengthBytes + header.size(), covered)));
  StoredTensors tensors;
  for (const auto& [name, entry] : entries) {
    const absl::StatusOr<ir::DType> dtype = ParseDType(entry.dtype);
    const int64_t bytes = entry.offsets[1] - entry.offsets[0];
    if (dtype.ok() && ByteCount(*dtype, entry.shape) != bytes) {
      return BadInput("bad header: tensor '", name, "' is ", Describe(*dtype, entry.shape),
                      ", which does not match its ", bytes, " bytes");
    }
    tensors[name] = {dtype, entry.shape, header.end() + entry.offsets[0], file.owner};
  }
  return tensors;
}

}  // namespace

absl::StatusOr<StoredTensors> ReadSafetensors(const MappedFile& file) {
  absl::StatusOr<StoredTensors> tensors = ReadTensors(file);
  TJ_RETURN_IF_ERROR(Prefixed(tensors.status(), file.path, ": "));
  return tensors;
}

absl::Status WriteSafetensors(const std::string& path, std::vector<NamedTensor> tensors) {
  for (auto& [name, tensor] : tensors) {
    if (!IsQuantized(tensor.dtype)) continue;
    tensor.shape.back() = ByteCount(tensor.dtype, {tensor.shape.back()});
    tensor.dtype = ir::DType::kU8;
  }
  // With the widest types first and the header padded, every tensor is aligned.
  std::ranges::sort(tensors, std::greater(),
                    [](const NamedTensor& named) { return ir::ByteSize(named.tensor.dtype); });
  std::vector<std::string> entries;
  std::vector<absl::string_view> parts;
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    if (name == kMetadataKey) return BadInput("safetensors reserves the name '", name, "'");
    const int64_t bytes = ByteCount(tensor.dtype, tensor.shape);
    entries.push_back(absl::StrCat(QuoteJson(name), R"(:{"dtype":")",
                                   absl::AsciiStrToUpper(ir::Name(tensor.dtype)), R"(","shape":[)",
                                   absl::StrJoin(tensor.shape, ","), R"(],"data_offsets":[)",
                                   offset, ",", offset + bytes, "]}"));
    parts.emplace_back(static_cast<const char*>(tensor.data), bytes);
    offset += bytes;
  }
  std::string header = absl::StrCat("{", absl::StrJoin(entries, ","), "}");
  const uint64_t length = ir::RoundUp(header.size(), kLengthBytes);
  header.resize(length, ' ');
  parts.insert(parts.begin(), {{reinterpret_cast<const char*>(&length), kLengthBytes}, header});
  return WriteFile(path, parts);
}

}  // namespace tilejit::files
