#include "frontends/files/tensor_store.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

#include "frontends/files/checkpoint.h"
#include "frontends/files/gguf.h"
#include "frontends/files/mapped_file.h"
#include "frontends/files/npy.h"
#include "frontends/files/safetensors.h"
#include "ir/support/status.h"
#include "ir/types/dim.h"

namespace tilejit::files {
namespace {

namespace fs = std::filesystem;

constexpr absl::string_view kExpertMark = "{e}";

absl::StatusOr<StoredTensors> ReadTensors(const std::string& path) {
  TJ_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  if (absl::StartsWith(file.bytes, kGgufMagic)) return ReadGguf(file);
  if (!absl::StartsWith(file.bytes, kNpyMagic)) return ReadSafetensors(file);
  TJ_ASSIGN_OR_RETURN(const StoredTensor tensor, ReadNpy(file));
  return StoredTensors{{fs::path(path).stem(), tensor}};
}

// Only the pairs that checkpoints use: other packings of the same integers would be misread.
bool HoldsCodes(ir::DType stored, ir::DType declared) {
  using enum ir::DType;
  if (declared == kI4) return stored == kU8 || stored == kI32;
  if (declared == kE2M1) return stored == kU8 || stored == kI8;
  return IsQuantized(declared) && stored == kU8;
}

void ViewAsDeclared(const ir::Graph::Input& input, engine::Tensor& tensor) {
  engine::Extents& shape = tensor.shape;
  if (shape.size() <= tensor.sliced || !HoldsCodes(tensor.dtype, input.dtype)) return;
  int64_t values = ir::ByteSize(tensor.dtype) * ir::BlockValues(input.dtype);
  // gpt-oss gives each block of 32 values an axis of its own.
  if (input.dtype == ir::DType::kE2M1 && shape.size() == input.shape.size() + 1 &&
      shape.size() > 1 + tensor.sliced && shape.back() == 16) {
    shape.pop_back();
    values *= 16;
  }
  if (shape.back() % ir::ByteSize(input.dtype) != 0) return;
  shape.back() = ir::SaturatingMultiply(shape.back() / ir::ByteSize(input.dtype), values);
  tensor.dtype = input.dtype;
}

// An empty place shows another of the rank's own, so that nothing more is read for it.
std::vector<int64_t> ExpertsToRead(const TensorStore::Share& share) {
  std::vector<int64_t> experts = share.own;
  std::ranges::replace(experts, -1, std::max<int64_t>(std::ranges::max(experts), 0));
  return experts;
}

bool NamesAnyExpert(absl::string_view name, absl::string_view source) {
  if (!source.empty() && name == source) return true;
  const size_t mark = source.find(kExpertMark);
  if (mark == absl::string_view::npos || mark >= name.size()) return false;
  int64_t expert = 0;
  std::from_chars(name.begin() + mark, name.end(), expert);
  return name == ExpertName(source, expert);
}

std::string CountOf(const TensorStore::Share& share) {
  return absl::StrCat(share.own.size() - std::ranges::count(share.own, -1), " of the ",
                      share.experts, " experts");
}

}  // namespace

std::string ExpertName(absl::string_view pattern, int64_t expert) {
  return absl::StrReplaceAll(pattern, {{kExpertMark, absl::StrCat(expert)}});
}

bool NameMatches(absl::string_view name, const ir::Graph::Input& input) {
  const std::optional<ConvertedName> converted = SplitConversion(input.source);
  return name == input.name || NamesAnyExpert(name, input.source) ||
         (converted && NamesAnyExpert(name, converted->stored));
}

absl::StatusOr<std::vector<absl::string_view>> TensorStore::Add(const std::string& path) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  TJ_ASSIGN_OR_RETURN(const std::vector<std::string> files,
                      is_folder ? ListCheckpoint(path) : ListGgufParts(path));
  std::vector<absl::string_view> names;
  const auto add = [&](const std::string& name, const std::string& file) {
    auto& [key, paths] = *paths_.try_emplace(name).first;
    paths.push_back(file);
    names.push_back(key);
  };
  for (const std::string& file : files) {
    if (absl::EndsWith(file, kIndexSuffix)) {
      TJ_ASSIGN_OR_RETURN(const auto shards, ReadIndex(file));
      for (const auto& [name, shard] : shards) add(name, shard);
    } else {
      TJ_ASSIGN_OR_RETURN(const StoredTensors* tensors, Open(file));
      for (const auto& [name, tensor] : *tensors) add(name, file);
    }
  }
  holds_checkpoint_ |= is_folder || absl::EndsWith(path, kIndexSuffix);
  return names;
}

absl::Status TensorStore::AddAs(const std::string& name, const std::string& path) {
  if (std::error_code error; fs::is_directory(path, error)) {
    return BadInput(path, ": a checkpoint folder names its own tensors; give it without '", name,
                    "='");
  }
  TJ_ASSIGN_OR_RETURN(const StoredTensors* tensors, Open(path));
  const auto tensor = tensors->size() == 1 ? tensors->begin() : tensors->find(name);
  if (tensor == tensors->end()) {
    return BadInput(path, ": it holds ", tensors->size(), " tensors, and none is named '", name,
                    "'; name the one to use with 'from' in the graph");
  }
  if (!renamed_.insert({name, {path, tensor->first}}).second) {
    return BadInput("'", name, "' is given twice: as ", renamed_[name].path, " and as ", path);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<TensorStore::Found>> TensorStore::Find(const ir::Graph::Input& input,
                                                                    const Share* share) {
  TJ_ASSIGN_OR_RETURN(std::optional<Found> found, FindAsStored(input, share));
  if (found && share && !found->tensor.sliced) KeepShare(*share, *found);
  if (found) ViewAsDeclared(input, found->tensor);
  return found;
}

absl::StatusOr<std::optional<TensorStore::Found>> TensorStore::FindAsStored(
    const ir::Graph::Input& input, const Share* share) {
  if (Has(input.name)) return Get(input.name, input.shape.size());
  if (absl::StrContains(input.source, kExpertMark)) return GetPerExpert(input, share);
  if (!input.source.empty() && Has(input.source)) return Get(input.source, input.shape.size());
  return std::nullopt;
}

std::vector<absl::string_view> TensorStore::Names() const {
  std::vector<absl::string_view> names;
  for (const auto& [name, paths] : paths_) names.push_back(name);
  return names;
}

absl::StatusOr<const StoredTensors*> TensorStore::Open(const std::string& path) {
  if (!open_files_.contains(path)) {
    TJ_ASSIGN_OR_RETURN(open_files_[path], ReadTensors(path));
  }
  return &open_files_[path];
}

bool TensorStore::Has(const std::string& name) const {
  const std::optional<ConvertedName> converted = SplitConversion(name);
  return renamed_.contains(name) || paths_.contains(name) ||
         (converted && paths_.contains(std::string(converted->stored)));
}

bool TensorStore::HasNameStartingWith(const std::string& prefix) const {
  const auto next = paths_.lower_bound(prefix);
  return next != paths_.end() && next->first.starts_with(prefix);
}

bool TensorStore::IsReadable(const std::string& name) {
  return paths_.contains(name) && Open(paths_.at(name)[0]).ok();
}

absl::StatusOr<TensorStore::Location> TensorStore::Locate(const std::string& name) const {
  if (renamed_.contains(name)) return renamed_.at(name);
  const std::vector<std::string>& paths = paths_.at(name);
  for (const std::string& path : paths) {
    if (path != paths[0]) {
      return BadInput("both ", paths[0], " and ", path, " hold a tensor '", name,
                      "'; leave one out, or choose with NAME=FILE");
    }
  }
  return Location{paths[0], name};
}

absl::StatusOr<TensorStore::Found> TensorStore::Get(const std::string& name, size_t declared_rank) {
  if (!renamed_.contains(name) && !paths_.contains(name)) {
    return GetConverted(*SplitConversion(name));
  }
  TJ_ASSIGN_OR_RETURN(const Location location, Locate(name));
  const absl::StatusOr<const StoredTensors*> tensors = Open(location.path);
  TJ_RETURN_IF_ERROR(Prefixed(tensors.status(), "the shard with '", name, "': "));
  const auto entry = (*tensors)->find(location.name);
  if (entry == (*tensors)->end()) {
    return BadInput(location.path, ": it has no tensor '", name, "', though the index says so");
  }
  const StoredTensor& stored = entry->second;
  const std::string origin = absl::StrCat("'", location.name, "' in ", location.path);
  TJ_RETURN_IF_ERROR(Prefixed(stored.dtype.status(), origin, ": "));
  engine::Extents shape = stored.shape;
  // Checkpoints store the scale of a whole tensor with no axis, and a graph's inputs need one.
  const bool lacks_ones = stored.omits_leading_ones || shape.empty();
  while (lacks_ones && shape.size() < declared_rank) shape.insert(shape.begin(), 1);
  return Found{{*stored.dtype, shape, stored.data}, origin};
}

absl::StatusOr<TensorStore::Found> TensorStore::GetConverted(const ConvertedName& name) {
  TJ_ASSIGN_OR_RETURN(const Found stored, Get(std::string(name.stored), 1));
  std::optional<Found> order;
  if (absl::EndsWith(name.conversion, kSortedSuffix)) {
    const std::string groups =
        absl::StrCat(name.stored.substr(0, name.stored.rfind('.') + 1), kColumnGroups);
    if (!paths_.contains(groups)) {
      return BadInput(stored.origin, " cannot be sorted: no file holds '", groups, "'");
    }
    TJ_ASSIGN_OR_RETURN(order, GetConverted({kColumnOrder, groups}));
  }
  auto converted = Convert(name.conversion, stored.tensor, order ? &order->tensor : nullptr);
  TJ_RETURN_IF_ERROR(Prefixed(converted.status(), stored.origin, ": "));
  const auto& [dtype, shape] = converted->type;
  return Found{{dtype, shape, converted_.emplace_back(std::move(converted->bytes)).data()},
               absl::StrCat(stored.origin, ", as ", name.conversion)};
}

// A tensor with another number of experts may be a rank's own already.
void TensorStore::KeepShare(const Share& share, Found& stacked) {
  engine::Tensor& tensor = stacked.tensor;
  if (tensor.shape.size() < 2 || tensor.shape[0] != share.experts) return;
  const int64_t bytes = ByteCount(tensor.dtype, tensor.shape) / share.experts;
  std::vector<const void*>& pointers = pointer_tables_.emplace_back();
  for (const int64_t expert : ExpertsToRead(share)) {
    pointers.push_back(static_cast<const char*>(tensor.data) + expert * bytes);
  }
  tensor.shape[0] = pointers.size();
  tensor.data = pointers.data();
  tensor.sliced = true;
  stacked.origin = absl::StrCat(CountOf(share), " of ", stacked.origin);
}

// With no share it takes every expert that is stored, so that one too many shows as a wrong shape.
absl::StatusOr<std::optional<TensorStore::Found>> TensorStore::GetPerExpert(
    const ir::Graph::Input& input, const Share* share) {
  const auto has = [&](int64_t expert) { return Has(ExpertName(input.source, expert)); };
  std::vector<int64_t> experts = share ? ExpertsToRead(*share) : std::vector<int64_t>();
  if (!has(0) && !has(1) && std::ranges::none_of(experts, has)) return std::nullopt;
  const int64_t declared = input.shape[0].constant().value_or(0);
  for (int64_t next = 0; !share && (next < declared || has(next) || has(next + 1)); ++next) {
    experts.push_back(next);
    if (!has(next)) break;
  }
  std::vector<const void*>& pointers = pointer_tables_.emplace_back();
  Found first;
  for (const int64_t expert : experts) {
    const std::string name = ExpertName(input.source, expert);
    if (!has(expert)) {
      return BadInput("'", input.name, "' lacks expert ", expert, ": no file holds '", name,
                      "'; check the number of experts, and that no shard is missing");
    }
    TJ_ASSIGN_OR_RETURN(const Found found, Get(name, input.shape.size() - 1));
    if (pointers.empty()) first = found;
    if (found.tensor.dtype != first.tensor.dtype || found.tensor.shape != first.tensor.shape) {
      return BadInput("the experts of '", input.name, "' differ: ", first.origin, " is ",
                      Describe(first.tensor.dtype, first.tensor.shape), ", but ", found.origin,
                      " is ", Describe(found.tensor.dtype, found.tensor.shape));
    }
    pointers.push_back(found.tensor.data);
  }
  first.tensor.shape.insert(first.tensor.shape.begin(), pointers.size());
  first.tensor.data = pointers.data();
  first.tensor.sliced = true;
  const std::string count = share ? CountOf(*share) : absl::StrCat(pointers.size(), " tensors");
  return Found{first.tensor, absl::StrCat(count, " like ", first.origin)};
}

}  // namespace tilejit::files
