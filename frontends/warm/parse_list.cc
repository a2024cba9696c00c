#include "frontends/warm/parse_list.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "frontends/text/bounds.h"
#include "frontends/text/encoding.h"
#include "frontends/text/parse.h"
#include "ir/graph/specialize.h"
#include "ir/ops/op_table.h"
#include "ir/support/status.h"

namespace tilejit::warm {
namespace {

using engine::WarmSize;

constexpr int64_t kMaxLines = 2'000'000;

struct Word {
  std::string text;
  int column;
};
using Words = std::vector<Word>;

// Spaces around a relation part nothing: "hidden = 64" is one word.
Words WordsOf(absl::string_view line) {
  absl::ConsumePrefix(&line, "\xEF\xBB\xBF");  // Where two files were joined.
  const std::string plain = absl::StrReplaceAll(line.substr(0, line.find('#')), {{"\u00A0", " "}});
  const auto is_relation = [](char c) { return absl::StrContains("=~<", c); };
  Words words;
  for (absl::string_view part :
       absl::StrSplit(plain, absl::ByAnyChar(" \t\f"), absl::SkipEmpty())) {
    if (words.empty() || !(is_relation(part.front()) || is_relation(words.back().text.back()))) {
      words.push_back({"", static_cast<int>(part.data() - plain.data()) + 1});
    }
    absl::StrAppend(&words.back().text, part);
  }
  return words;
}

bool IsEnd(absl::string_view line) {
  const Words words = WordsOf(line);
  return words.size() == 1 && words[0].text == "end";
}

// What follows the header's words, if the line has them.
std::optional<std::string> VersionIn(const Words& words) {
  std::string line;
  for (const Word& word : words) absl::StrAppend(&line, word.text, " ");
  absl::string_view rest = line;
  if (!absl::ConsumePrefix(&rest, engine::kWarmListHeader)) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(rest));
}

std::string Quoted(absl::string_view word) {
  return absl::StrCat("'", absl::Utf8SafeCHexEscape(word.substr(0, 80)), "'");
}

// The same graph with its dimensions numbered as `order` begins, and its statements `lines` lower.
absl::StatusOr<ir::Graph> Rebuilt(const ir::Graph& source, absl::Span<const std::string> order,
                                  int lines) {
  ir::Graph graph(source.file());
  for (const std::string& name : order) TJ_RETURN_IF_ERROR(graph.NamedDim(name).status());
  std::vector<ir::Dim> dims;
  for (const std::string& name : source.dim_names()) {
    if (source.is_dynamic(dims.size())) TJ_RETURN_IF_ERROR(graph.MarkDynamic(name));
    TJ_ASSIGN_OR_RETURN(dims.emplace_back(), graph.NamedDim(name));
  }
  const auto lower = [&](ir::Place place) { return ir::Place{place.line + lines, place.column}; };
  const auto renumber = [&](ir::Shape& shape) {
    for (ir::Dim& size : shape) size = size.Substitute(dims);
  };

  std::vector<ir::ValueRef> values(source.value_count());
  for (ir::Graph::Input input : source.inputs()) {
    renumber(input.shape);
    input.place = lower(input.place);
    TJ_ASSIGN_OR_RETURN(values[input.value.index], graph.AddInput(input));
  }
  for (const ir::Graph::Call& call : source.calls()) {
    std::vector<ir::NamedArgument> arguments;
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      if (!call.arguments[i]) continue;
      ir::Argument argument = *call.arguments[i];
      if (auto* value = std::get_if<ir::ValueRef>(&argument)) *value = values[value->index];
      if (auto* size = std::get_if<ir::Dim>(&argument)) *size = size->Substitute(dims);
      if (auto* list = std::get_if<ir::Shape>(&argument)) renumber(*list);
      arguments.push_back({std::string(call.op->params[i].name), std::move(argument)});
    }
    TJ_ASSIGN_OR_RETURN(const std::vector<ir::ValueRef> results,
                        graph.AddCall(call.op->name, std::move(arguments), lower(call.place)));
    for (size_t i = 0; i < results.size(); ++i) values[call.results[i].index] = results[i];
  }
  for (const auto& [name, value, place] : source.outputs()) {
    TJ_RETURN_IF_ERROR(graph.AddOutput(name, values[value.index], lower(place)));
  }
  return graph;
}

absl::StatusOr<ir::Packing> ReadPacking(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> sides =
      absl::StrSplit(text, absl::MaxSplits('x', 1));
  int rows, depth;
  if (!absl::SimpleAtoi(sides.first, &rows) || !absl::SimpleAtoi(sides.second, &depth) ||
      std::min(rows, depth) < 1 || std::max(rows, depth) > UINT16_MAX) {
    return BadInput("a packing is two numbers from 1 to ", UINT16_MAX, ", as in 32x2");
  }
  return ir::Packing{static_cast<uint16_t>(rows), static_cast<uint16_t>(depth)};
}

// "name:sliced", "name:packed=32x2" or "name:strided=0,1".
template <typename Declaration>
absl::Status ReadStorage(absl::string_view word, const std::vector<Declaration>& declared,
                         std::vector<ir::Storage>& storages) {
  const std::pair<std::string, absl::string_view> parts =
      absl::StrSplit(word, absl::MaxSplits(':', 1));
  const auto tensor = std::ranges::find(declared, parts.first, &Declaration::name);
  if (tensor == declared.end()) return BadInput("the graph has no such tensor");
  storages.resize(declared.size());
  ir::Storage& storage = storages[tensor - declared.begin()];
  absl::string_view how = parts.second;
  if (how == "sliced") {
    storage.sliced = true;
    return absl::OkStatus();
  }
  if (absl::ConsumePrefix(&how, "packed=")) {
    TJ_ASSIGN_OR_RETURN(storage.packing, ReadPacking(how));
    return absl::OkStatus();
  }
  const bool is_unit = absl::ConsumePrefix(&how, "unit=");
  if (!is_unit && !absl::ConsumePrefix(&how, "strided=")) {
    return BadInput("expected ':sliced', ':packed=ROWSxDEPTH', ':strided=AXIS,...' or ",
                    "':unit=AXIS' after the name");
  }
  for (absl::string_view number : absl::StrSplit(how, ',')) {
    int axis;
    if (!absl::SimpleAtoi(number, &axis) || axis < 0 || axis >= ir::kMaxRank) {
      return BadInput("an axis is a number from 0 to ", ir::kMaxRank - 1);
    }
    storage.strided_axes |= 1 << axis;
    if (is_unit) storage.unit_axis = axis;
  }
  return absl::OkStatus();
}

// "name=8", "name~8" or "name<=8".
absl::Status ReadSize(absl::string_view word, const ir::Graph& graph,
                      std::vector<std::optional<WarmSize>>& sizes) {
  const std::string name(word.substr(0, word.find_first_of("=~<")));
  word.remove_prefix(name.size());
  WarmSize size;
  if (absl::ConsumePrefix(&word, "<=")) {
    size.kind = WarmSize::kUpTo;
  } else if (absl::ConsumePrefix(&word, "~")) {
    size.kind = WarmSize::kLike;
  } else {
    absl::ConsumePrefix(&word, "=");
  }
  if (!absl::SimpleAtoi(word, &size.value) || size.value < 0 || size.value > ir::kMaxElements) {
    return BadInput("expected a dimension and its size, as in hidden=2048 or tokens<=512");
  }
  const size_t dim = std::ranges::find(graph.dim_names(), name) - graph.dim_names().begin();
  if (dim == sizes.size()) {
    return BadInput("the graph has no such dimension (it has ",
                    sizes.empty() ? "none" : absl::StrJoin(graph.dim_names(), ", "), ")");
  }
  if (sizes[dim]) return BadInput("this dimension has a size already; start another call");
  sizes[dim] = size;
  return absl::OkStatus();
}

class ListReader {
 public:
  ListReader(absl::string_view text, absl::string_view file)
      : lines_(absl::StrSplit(text, '\n')), file_(file) {}

  absl::StatusOr<engine::WarmList> Read() && {
    for (; at_ < lines_.size(); ++at_) {
      const Words words = WordsOf(lines_[at_]);
      if (words.empty()) continue;
      TJ_RETURN_IF_ERROR(ReadLine(words));
    }
    if (!has_header_) return BadInput(file_, ":1: this is empty, but ", ExpectedHeader());
    return std::move(list_);
  }

 private:
  static std::string ExpectedHeader() {
    return absl::StrCat("a warm-up list starts with '", engine::kWarmListHeader, " ",
                        engine::kWarmListVersion, "'");
  }

  absl::Status At(const Word& word, const absl::Status& status) const {
    return Prefixed(status, file_, ":", at_ + 1, ":", word.column, ": ");
  }

  absl::Status ReadLine(const Words& words) {
    const Word& first = words[0];
    if (const auto version = VersionIn(words)) return At(first, ReadHeader(*version));
    if (!has_header_) return At(first, BadInput(ExpectedHeader()));
    if (first.text == "graph") return ReadGraph(words);
    if (first.text == "call") return ReadCall(words);
    return At(first, BadInput("expected 'graph' or 'call', not ", Quoted(first.text)));
  }

  absl::Status ReadHeader(absl::string_view text) {
    int version;
    if (!absl::SimpleAtoi(text, &version) || version < 1) return BadInput(ExpectedHeader());
    if (version > engine::kWarmListVersion) {
      return Refused("the list has version ", version, ", but this tilejit reads up to ",
                     engine::kWarmListVersion, "; record it again, or use a newer tilejit");
    }
    has_header_ = true;
    return absl::OkStatus();
  }

  absl::Status ReadCall(const Words& words) {
    if (list_.empty()) return At(words[0], BadInput("a call needs a graph above it"));
    const ir::Graph& graph = list_.back().graph;
    engine::WarmCall& call = list_.back().calls.emplace_back();
    std::vector<std::optional<WarmSize>> sizes(graph.dim_names().size());
    for (const Word& word : absl::MakeSpan(words).subspan(1)) {
      absl::string_view rest = absl::StripSuffix(word.text, ",");
      const absl::Status status =
          absl::ConsumePrefix(&rest, "in.")    ? ReadStorage(rest, graph.inputs(), call.inputs)
          : absl::ConsumePrefix(&rest, "out.") ? ReadStorage(rest, graph.outputs(), call.outputs)
                                               : ReadSize(rest, graph, sizes);
      TJ_RETURN_IF_ERROR(At(word, Prefixed(status, Quoted(word.text), ": ")));
    }
    for (int dim = 0; dim < sizes.size(); ++dim) {
      if (!sizes[dim] && !graph.is_dynamic(dim)) {
        return At(words[0], BadInput("the call has no size for a dimension that is compiled in; ",
                                     "add ", graph.dim_names()[dim], "=N"));
      }
      call.dims.push_back(sizes[dim].value_or(engine::kAnySize));
    }
    return absl::OkStatus();
  }

  absl::Status ReadGraph(const Words& words) {
    const auto first = lines_.begin() + at_ + 1;
    const auto end = std::find_if(first, lines_.end(), IsEnd);
    if (end == lines_.end()) {
      return At(words[0], BadInput("this graph has no 'end'; is the list cut off?"));
    }
    const std::string text = absl::StrJoin(first, end, "\n");
    const absl::StatusOr<ir::Graph> parsed = text::ParseGraph(text, file_);
    // Again, for the line numbers of the list.
    if (!parsed.ok()) return text::ParseGraph(std::string(at_ + 1, '\n') + text, file_).status();
    TJ_RETURN_IF_ERROR(At(words[0], ir::CheckDimsAreInInputs(*parsed)));

    std::vector<std::string> order;
    for (const Word& word : absl::MakeSpan(words).subspan(1)) {
      const std::string& name = order.emplace_back(absl::StripSuffix(word.text, ","));
      if (std::ranges::count(parsed->dim_names(), name) > 0) continue;
      return At(word, BadInput("the graph has no dimension ", Quoted(name),
                               "; only its dimensions may follow 'graph'"));
    }
    TJ_ASSIGN_OR_RETURN(ir::Graph graph, Rebuilt(*parsed, order, at_ + 1));
    list_.push_back({std::move(graph)});
    at_ = static_cast<int>(end - lines_.begin());
    return absl::OkStatus();
  }

  const std::vector<absl::string_view> lines_;
  const absl::string_view file_;
  int at_ = 0;
  bool has_header_ = false;
  engine::WarmList list_;
};

}  // namespace

bool IsList(absl::string_view source) {
  // Only the start, so that a list that is too long is still refused as a list.
  const std::string text = text::DecodeText(source.substr(0, text::kMaxTextBytes), "").value_or("");
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (const Words words = WordsOf(line); !words.empty()) return VersionIn(words).has_value();
  }
  return false;
}

absl::StatusOr<engine::WarmList> ParseList(absl::string_view source, absl::string_view file) {
  TJ_ASSIGN_OR_RETURN(const std::string text, text::DecodeText(source, file));
  if (std::ranges::count(text, '\n') > kMaxLines) {
    return BadInput(file, ":", kMaxLines + 1, ": a warm-up list may have at most ", kMaxLines,
                    " lines; split it");
  }
  return ListReader(text, file).Read();
}

}  // namespace tilejit::warm
