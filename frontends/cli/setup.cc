#include "frontends/cli/setup.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "frontends/cli/inputs.h"
#include "frontends/cli/print.h"
#include "frontends/files/mapped_file.h"
#include "frontends/files/model_graph.h"
#include "frontends/text/encoding.h"
#include "frontends/text/parse.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

// Inputs opens these files again, and reports what is wrong with them. A pipe can be read only
// once.
files::TensorStore PeekAtInputs(absl::Span<const std::string> inputs) {
  files::TensorStore store;
  for (const std::string& input : inputs) {
    const auto [name, path] = SplitInput(input);
    if (std::error_code error; std::filesystem::is_other(path, error)) continue;
    (name ? store.AddAs(*name, path) : store.Add(path).status()).IgnoreError();
  }
  return store;
}

}  // namespace

absl::StatusOr<std::string> ReadText(const Arguments& arguments) {
  if (files::NamesModel(arguments.file)) {
    return files::ModelGraphText(arguments.file, arguments.layer, PeekAtInputs(arguments.inputs));
  }
  TJ_ASSIGN_OR_RETURN(const files::MappedFile file, MapPlainFile(arguments));
  return text::DecodeText(file.bytes, file.path);
}

// In graph text the same word could only be a name that is being assigned.
bool OpensWith(absl::string_view text, absl::string_view keyword) {
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line.substr(0, line.find('#')));
    if (line.empty()) continue;
    if (line.substr(0, line.find_first_of(" \t")) != keyword) return false;
    line = absl::StripLeadingAsciiWhitespace(line.substr(keyword.size()));
    return !absl::StartsWith(line, "=") && !absl::StartsWith(line, ",");
  }
  return false;
}

absl::StatusOr<ir::Graph> ReadGraph(const Arguments& arguments) {
  if (files::NamesModel(arguments.file)) {
    TJ_ASSIGN_OR_RETURN(const std::string text, ReadText(arguments));
    return text::ParseGraph(text, arguments.file);
  }
  TJ_ASSIGN_OR_RETURN(const files::MappedFile file, MapPlainFile(arguments));
  return text::ParseGraph(file.bytes, arguments.file);
}

absl::StatusOr<files::MappedFile> MapPlainFile(const Arguments& arguments) {
  TJ_ASSIGN_OR_RETURN(files::MappedFile file, files::MapFile(arguments.file));
  if (!arguments.layer.index) return file;
  return BadInput("--layer is for a GGUF file or a checkpoint, and ", arguments.file,
                  " is neither; leave it out");
}

absl::StatusOr<engine::Engine> MakeEngine(engine::Options options) {
  options.log = [](engine::LogLevel level, absl::string_view message) {
    if (level == engine::LogLevel::kWarning) PrintMessage("warning", message);
  };
  return engine::Engine::Create(std::move(options));
}

absl::StatusOr<std::unique_ptr<engine::Function>> MakeFunction(const ir::Graph& graph,
                                                               engine::Options options) {
  TJ_ASSIGN_OR_RETURN(const engine::Engine engine, MakeEngine(std::move(options)));
  return engine.MakeFunction(graph);
}

absl::StatusOr<std::unique_ptr<engine::Function>> MakeFallback(const ir::Graph& graph,
                                                               const engine::Options& options) {
  return MakeFunction(graph, {.target = engine::Target::kEigen, .threads = options.threads});
}

absl::StatusOr<NamedSize> ReadSize(const std::string& dim) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(dim, absl::MaxSplits('=', 1));
  int64_t size;
  if (absl::SimpleAtoi(parts.second, &size)) return NamedSize(parts.first, size);
  return BadInput("--dim ", dim, ": expected a name and a whole number, as in tokens=64");
}

absl::StatusOr<engine::Dims> ReadDims(const ir::Graph& graph, absl::Span<const std::string> dims) {
  engine::Dims result(graph);
  for (const std::string& dim : dims) {
    TJ_ASSIGN_OR_RETURN(const NamedSize size, ReadSize(dim));
    TJ_RETURN_IF_ERROR(Prefixed(result.Set(size.first, size.second), "--dim ", dim, ": "));
  }
  return result;
}

absl::Status RequireDims(const ir::Graph& graph, const engine::Dims& dims, Needed needed) {
  std::string options;
  for (size_t dim = 0; dim < graph.dim_names().size(); ++dim) {
    if (dims.value(dim) || (needed == Needed::kStatic && graph.is_dynamic(dim))) continue;
    absl::StrAppend(&options, " --dim ", graph.dim_names()[dim], "=N");
  }
  if (options.empty()) return absl::OkStatus();
  return BadInput(graph.file(), ": not every dimension has a size; add", options);
}

absl::StatusOr<HostTensors> AllocateOutputs(engine::Function& function,
                                            absl::Span<const engine::Tensor> inputs) {
  TJ_ASSIGN_OR_RETURN(const auto types, function.InferOutputs(inputs));
  return HostTensors::Allocate(types);
}

}  // namespace tilejit::cli
