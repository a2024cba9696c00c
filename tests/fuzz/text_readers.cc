#include <algorithm>
#include <filesystem>
#include <regex>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

#include "backends/ascend/ascend_backend.h"
#include "backends/ascend/check/check.h"
#include "backends/ascend/program/text.h"
#include "backends/cpu/cpu_backend.h"
#include "frontends/text/parse.h"
#include "frontends/warm/parse_list.h"
#include "ir/graph/print.h"
#include "ir/support/status.h"
#include "ir/tile/text.h"
#include "ir/tile/verify.h"
#include "tests/conformance/cases.h"
#include "tests/fuzz/readers.h"
#include "tests/support/specialized.h"
#include "tests/support/temp_folder.h"

namespace tilejit::fuzz {
namespace {

// Named so in test::Specialized too.
constexpr char kTextFile[] = "g.tj";

// Whatever parses prints as text that parses to the same.
template <typename Parse, typename Print>
absl::Status CheckRoundTrip(const std::string& printed, Parse parse, Print print) {
  const auto again = parse(printed, kTextFile);
  if (!again.ok()) return Bug("what is printed does not parse: ", again.status().message());
  return print(*again) == printed ? absl::OkStatus() : Bug("it prints differently each time");
}

absl::StatusOr<bool> RejectedAtAPlace(const absl::Status& status) {
  static const std::regex kPlace("g\\.tj:[0-9]+:");
  const std::string start(status.message().substr(0, 32));
  if (!std::regex_search(start, kPlace, std::regex_constants::match_continuous)) {
    return Bug("an error has no place: ", status.message());
  }
  return Accepted(status);
}

absl::StatusOr<std::string> Emitted(const Backend& backend, const std::string& graph,
                                    absl::string_view stage) {
  TJ_ASSIGN_OR_RETURN(const ir::PrimitiveGraph primitives, test::Specialized(graph));
  TJ_ASSIGN_OR_RETURN(const std::vector<Listing> listings, backend.Emit(primitives, {}, stage));
  return listings.front().text;
}

std::vector<std::string> CaseGraphs(
    absl::Span<std::vector<conformance::Case> (*const)()> families) {
  std::vector<std::string> graphs;
  for (const auto family : families) {
    for (const conformance::Case& one : family()) {
      const std::vector<std::string> types = absl::StrSplit(one.types[0], ' ');
      graphs.push_back(
          absl::StrReplaceAll(one.text, {{"$0", types.front()}, {"$1", types.back()}, {"  ", ""}}));
    }
  }
  return graphs;
}

std::vector<std::string> GraphSeeds() {
  std::vector<std::string> graphs =
      CaseGraphs({conformance::ElementwiseCases, conformance::RowCases, conformance::MatmulCases,
                  conformance::ExpertCases, conformance::ViewCases});
  for (const auto& file : std::filesystem::directory_iterator(TILEJIT_SOURCE_DIR "/examples")) {
    if (file.path().extension() == ".tj") graphs.push_back(test::ReadFile(file.path()));
  }
  std::ranges::sort(graphs);
  return graphs;
}

// It is also lowered, which verifies the tile IR.
absl::StatusOr<bool> ReadGraph(absl::string_view bytes) {
  const absl::StatusOr<ir::Graph> graph = text::ParseGraph(bytes, kTextFile);
  if (!graph.ok()) return RejectedAtAPlace(graph.status());
  if (const absl::Status status = ir::CheckGraph(*graph); !status.ok()) return Accepted(status);
  TJ_RETURN_IF_ERROR(CheckRoundTrip(ir::PrintGraph(*graph), text::ParseGraph,
                                    [](const ir::Graph& again) { return ir::PrintGraph(again); }));
  static const std::unique_ptr<Backend> kCpu = *cpu::MakeBackend("");
  const absl::Status lowered = Emitted(*kCpu, std::string(bytes), "tile").status();
  if (!absl::IsFailedPrecondition(lowered)) TJ_RETURN_IF_ERROR(Accepted(lowered).status());
  return true;
}

// Small, and with every kind of kernel between them.
constexpr const char* kCompiledGraphs[] = {
    "dynamic m\ninput x: f16[m, 40]\noutput y = softmax(x * 2)",
    "input x: i32[3, 5]\ninput ids: i64[2]\noutput y = gather(x, ids) / 3",
    ("dynamic m\ninput x: i8[m, 64]\ninput ids: i32[m, 1]\nweight w: i8[2, 32, 64]\n"
     "rows, groups = dispatch(x, ids, experts=2)\noutput y = linear(rows, w, groups=groups)"),
};

std::vector<std::string> AscendSeeds(absl::string_view stage) {
  std::vector<std::string> seeds;
  for (const char* chip : {"a2a3", "a5"}) {
    for (const char* graph : kCompiledGraphs) {
      seeds.push_back(Emitted(**ascend::MakeBackend(chip, 0), graph, stage).value());
    }
  }
  return seeds;
}

std::vector<std::string> TileSeeds() {
  std::vector<std::string> seeds = AscendSeeds("tile");
  for (const std::string& graph : CaseGraphs({conformance::MatmulCases})) {
    seeds.push_back(Emitted(**cpu::MakeBackend(""), graph, "tile").value());
  }
  return seeds;
}

absl::StatusOr<bool> ReadTileIr(absl::string_view bytes) {
  const absl::StatusOr<ir::tile::Module> module = ir::tile::ParseModule(bytes, kTextFile);
  if (!module.ok()) return RejectedAtAPlace(module.status());
  TJ_RETURN_IF_ERROR(
      CheckRoundTrip(PrintModule(*module), ir::tile::ParseModule, ir::tile::PrintModule));
  const absl::Status verified = Verify(*module, kTextFile);
  return Accepted(verified.ok() ? ascend::CheckTileIr(*module, kTextFile) : verified);
}

absl::StatusOr<bool> ReadProgram(absl::string_view bytes) {
  const absl::StatusOr<ascend::Program> program = ascend::ParseProgram(bytes, kTextFile);
  if (!program.ok()) return RejectedAtAPlace(program.status());
  TJ_RETURN_IF_ERROR(
      CheckRoundTrip(PrintProgram(*program), ascend::ParseProgram, ascend::PrintProgram));
  return Accepted(CheckProgram(*program, kTextFile));
}

std::vector<std::string> WarmListSeeds() {
  return {
      "tilejit warm-up list 1\n\ngraph m k\ndynamic m\ninput x: f32[m, k]\n"
      "weight w: f32[32, k]\noutput y = linear(x, w)\nend\ncall m<=128 k=8 in.w:packed=32x1\n"
      "call m=1 k~64 in.x:strided=0,1 in.w:sliced out.y:strided=0\n"};
}

absl::StatusOr<bool> ReadWarmList(absl::string_view bytes) {
  const absl::StatusOr<engine::WarmList> list = warm::ParseList(bytes, kTextFile);
  if (!list.ok()) return RejectedAtAPlace(list.status());
  TJ_RETURN_IF_ERROR(CheckRoundTrip(PrintWarmList(*list), warm::ParseList, engine::PrintWarmList));
  return true;
}

}  // namespace

std::vector<Reader> TextReaders() {
  return {{"graph", GraphSeeds, ReadGraph},
          {"tile", TileSeeds, ReadTileIr},
          {"program", [] { return AscendSeeds("program"); }, ReadProgram},
          {"warm", WarmListSeeds, ReadWarmList}};
}

}  // namespace tilejit::fuzz
