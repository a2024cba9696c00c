#include "engine/device/evidence.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "cache/entry.h"
#include "engine/tensor.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

constexpr absl::string_view kCallHeader = "tilejit failure ";
constexpr int kCallVersion = 1;
constexpr size_t kShownOfEntry = 12;  // As `tilejit cache ls` does.

RecordedCall::Tensor Measure(const ir::Parameter& parameter, absl::Span<const int64_t> symbols) {
  const Extents shape = Evaluate(parameter.shape, symbols);
  const Extents strides = Evaluate(parameter.strides, symbols);
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  const bool empty = std::ranges::count(shape, 0) > 0;
  return {parameter.name, empty ? 0 : (last + 1) * ir::ByteSize(parameter.dtype),
          parameter.sliced ? shape[0] : 0};
}

RecordedCall Record(Target target, const Incident& incident) {
  const ir::PrimitiveGraph& graph = incident.primitives;
  RecordedCall call{target};
  for (size_t i = 0; i < graph.symbols.size(); ++i) {
    call.symbols.emplace_back(graph.symbols[i].name, incident.symbols[i]);
  }
  for (const ir::Parameter& one : graph.inputs)
    call.inputs.push_back(Measure(one, incident.symbols));
  for (const ir::Parameter& one : graph.outputs) {
    call.outputs.push_back(Measure(one, incident.symbols));
  }
  return call;
}

std::string ShapesOf(const Incident& incident) {
  return absl::StrJoin(incident.primitives.inputs, ", ", [&](std::string* text, const auto& input) {
    absl::StrAppend(text, input.name, ": ", Name(input.dtype),
                    ToString(Evaluate(input.shape, incident.symbols)));
  });
}

// The smallest first: ids and activations decide what a kernel touches, and weights seldom do.
void AddInputs(absl::Span<const Buffer> inputs, std::vector<Listing>& files) {
  const auto total = [&](int i) {
    return inputs[i].bytes * std::max<int64_t>(inputs[i].slices, 1);
  };
  std::vector<int> order(inputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, total);
  int64_t room = Evidence::kMostInputBytes;
  for (int i : order) {
    const Buffer& input = inputs[i];
    if (input.data == nullptr || (room -= total(i)) < 0) continue;
    std::string& bytes = files.emplace_back(Listing{InputFile(i)}).text;
    if (input.slices == 0) bytes.assign(static_cast<const char*>(input.data), input.bytes);
    for (int64_t slice = 0; slice < input.slices; ++slice) {
      bytes.append(static_cast<const char* const*>(input.data)[slice], input.bytes);
    }
  }
}

std::string UtcNow() {
  const std::time_t now = std::time(nullptr);
  std::tm parts;
  char text[32];
  return {text, std::strftime(text, sizeof(text), "%Y%m%d-%H%M%S", gmtime_r(&now, &parts))};
}

// Whether it is one of the lines that RecordedCall::Print writes.
bool ReadCallLine(absl::string_view line, RecordedCall& call) {
  const std::vector<absl::string_view> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
  const auto read = [&](size_t word, int64_t& number) {
    return absl::SimpleAtoi(words[word], &number) && number >= 0;
  };
  if (words.size() == 2 && words[0] == "target") {
    const absl::StatusOr<Target> target = ParseTarget(words[1]);
    call.target = target.value_or(call.target);
    return target.ok();
  }
  if (words.size() == 3 && words[0] == "symbol") {
    return read(2, call.symbols.emplace_back(words[1], 0).second);
  }
  if (words.size() != 4 || (words[0] != "input" && words[0] != "output")) return words.empty();
  RecordedCall::Tensor& tensor = (words[0] == "input" ? call.inputs : call.outputs).emplace_back();
  tensor.name = std::string(words[1]);
  return read(2, tensor.bytes) && read(3, tensor.slices);
}

}  // namespace

std::string InputFile(int input) { return absl::StrCat("input-", input, ".data"); }

std::string RecordedCall::Print() const {
  std::string text = absl::StrCat(kCallHeader, kCallVersion, "\ntarget ", Name(target), "\n");
  for (const auto& [name, value] : symbols)
    absl::StrAppend(&text, "symbol ", name, " ", value, "\n");
  for (const auto& [side, tensors] : {std::pair("input ", &inputs), {"output ", &outputs}}) {
    for (const auto& [name, bytes, slices] : *tensors) {
      absl::StrAppend(&text, side, name, " ", bytes, " ", slices, "\n");
    }
  }
  return text;
}

absl::StatusOr<RecordedCall> RecordedCall::Parse(absl::string_view text, absl::string_view file) {
  const std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  absl::string_view header = lines[0];
  int version;
  if (!absl::ConsumePrefix(&header, kCallHeader) || !absl::SimpleAtoi(header, &version)) {
    return BadInput(file, ":1:1: expected '", kCallHeader, kCallVersion, "'");
  }
  if (version != kCallVersion) {
    return Refused(file, " has format ", version, "; replay it with the tilejit that wrote it");
  }
  RecordedCall call{Target::kCpu};
  for (size_t i = 1; i < lines.size(); ++i) {
    if (ReadCallLine(absl::StripAsciiWhitespace(lines[i]), call)) continue;
    return BadInput(file, ":", i + 1, ":1: expected 'target NAME', 'symbol NAME VALUE', or ",
                    "'input' or 'output' and then 'NAME BYTES SLICES'");
  }
  return call;
}

absl::Status Evidence::Report(const absl::Status& cause, Incident incident) {
  const std::string entry = cache::EntryName(incident.key).substr(0, kShownOfEntry);
  std::string message = absl::StrCat(incident.function, "(", ShapesOf(incident), "), cache entry ",
                                     entry, ": ", cause.message());
  if (folder_.empty()) return {cause.code(), message};

  const std::string failure =
      absl::StrCat(entry, cause.message().substr(0, cause.message().find('\n')));
  const std::lock_guard lock(mutex_);
  const auto known = written_.find(failure);
  absl::StatusOr<std::string> path;
  if (incident.has_quarantined || (known == written_.end() && written_.size() < kMostFolders)) {
    path = Write(message, std::move(incident));
    if (path.ok()) written_[failure] = *path;
  } else if (known != written_.end()) {
    path = known->second;
  } else {
    path = Refused("no evidence is kept, since this engine has written ", kMostFolders, " folders");
  }
  absl::StrAppend(&message, path.ok() ? "\nthe evidence, for 'tilejit replay', is in " : "\n",
                  path.ok() ? *path : path.status().message());
  return {cause.code(), message};
}

absl::StatusOr<std::string> Evidence::Write(absl::string_view error, Incident incident) const {
  const auto cannot = [&](int number) {
    return absl::UnavailableError(absl::StrCat("the evidence cannot be kept in ", folder_, ": ",
                                               std::generic_category().message(number),
                                               "; set TILEJIT_FAILURE_DIR to a writable folder"));
  };
  std::error_code trouble;
  std::filesystem::create_directories(folder_, trouble);
  // For its owner alone, since it may hold users' data.
  std::string path = absl::StrCat(folder_, "/", UtcNow(), "-XXXXXX");
  if (trouble || mkdtemp(path.data()) == nullptr) return cannot(trouble ? trouble.value() : errno);

  // What matters most comes first, in case the disk fills up.
  std::vector<Listing> files = {{std::string(kErrorFile), absl::StrCat(error, "\n")},
                                {std::string(kCallFile), Record(target_, incident).Print()},
                                {std::string(kPlanFile), ir::SerializePlan(incident.plan)},
                                {"graph.tj", std::string(incident.graph)},
                                {"key.txt", std::string(incident.key)}};
  std::ranges::move(incident.files, std::back_inserter(files));
  AddInputs(incident.inputs, files);
  for (const auto& [name, bytes] : files) {
    std::ofstream file(absl::StrCat(path, "/", name), std::ios::binary);
    if (!file.write(bytes.data(), std::ssize(bytes)).flush()) return cannot(errno);
  }
  return path;
}

}  // namespace tilejit::engine
