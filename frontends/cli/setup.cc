#include "frontends/cli/setup.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "frontends/cli/print.h"
#include "frontends/files/mapped_file.h"
#include "frontends/text/parse.h"
#include "ir/status.h"

namespace tilejit::cli {

absl::StatusOr<ir::Graph> ReadGraph(const std::string& path) {
  TJ_ASSIGN_OR_RETURN(const files::MappedFile file, files::MapFile(path));
  return text::ParseGraph(file.bytes, path);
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

absl::StatusOr<engine::Dims> ReadDims(const ir::Graph& graph, absl::Span<const std::string> dims) {
  engine::Dims result(graph);
  for (const std::string& dim : dims) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(dim, absl::MaxSplits('=', 1));
    int64_t size;
    if (!absl::SimpleAtoi(parts.second, &size)) {
      return BadInput("--dim ", dim, ": expected a name and a whole number, as in tokens=64");
    }
    TJ_RETURN_IF_ERROR(Prefixed(result.Set(parts.first, size), "--dim ", dim, ": "));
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
