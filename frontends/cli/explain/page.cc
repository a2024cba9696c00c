#include "frontends/cli/explain/page.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <initializer_list>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "page_parts.h"

#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/costs.h"
#include "frontends/files/json.h"

namespace tilejit::explain {
namespace {

using ascend::sim::Phase;

// The text of a JSON value.
class Json {
 public:
  Json() = default;
  Json(int number) : text_(absl::StrCat(number)) {}  // Implicit, all of them.
  Json(int64_t number) : text_(absl::StrCat(number)) {}
  Json(double number) : text_(std::isfinite(number) ? absl::StrCat(number) : "null") {}
  Json(absl::string_view text) : text_(files::QuoteJson(text)) {}
  Json(const std::string& text) : text_(files::QuoteJson(text)) {}

  static Json Object(std::initializer_list<std::pair<absl::string_view, Json>> members) {
    return Joined("{", members, "}", [](const auto& member) {
      return absl::StrCat("\"", member.first, "\":", member.second.text_);
    });
  }
  template <typename Range, typename ToJson = std::identity>
  static Json Array(const Range& items, ToJson to_json = {}) {
    return Joined("[", items, "]", [&](const auto& item) { return Json(to_json(item)).text_; });
  }
  static Json Tuple(std::initializer_list<Json> items) { return Array(items); }

  const std::string& text() const { return text_; }

 private:
  static Json Joined(const char* open, const auto& items, const char* close, auto print) {
    Json json;
    const auto append = [&](std::string* out, const auto& item) { *out += print(item); };
    json.text_ = absl::StrCat(open, absl::StrJoin(items, ",", append), close);
    return json;
  }

  std::string text_ = "null";
};

Json Describe(const Work& work, const Roofs& roofs) {
  return Json::Object({{"operations", work.total_operations()},
                       {"bytes", work.bytes},
                       {"matmulSeconds", roofs.MatmulSeconds(work)},
                       {"memorySeconds", roofs.MemorySeconds(work)}});
}

Json DescribeDetail(const ascend::Body& body, const Phase::CoreTimes& core) {
  const auto span = [](const Phase::Span& s) {
    return Json::Tuple({Name(s.pipe), s.line, int{s.waits}, s.begin, s.end});
  };
  const auto use = [&](const Phase::Use& u) {
    const ascend::Tile& tile = body[u.tile];
    return Json::Tuple({tile.name, Name(tile.space), u.address, tile.bytes(), Name(u.pipe), u.line,
                        int{u.writes}, u.begin, u.end});
  };
  return Json::Object({{"kind", Name(core.id.kind)},
                       {"block", core.id.block},
                       {"sub", core.id.sub_block},
                       {"end", core.end},
                       {"spans", Json::Array(core.spans, span)},
                       {"uses", Json::Array(core.uses, use)}});
}

// Each pipe's busy share, in all and by bin.
std::vector<Json> DescribePipes(const Phase& phase) {
  std::vector<Json> pipes;
  for (ascend::Core kind : {ascend::Core::kCube, ascend::Core::kVector}) {
    const double cores = std::ranges::count(phase.cores, kind, [](auto& c) { return c.id.kind; });
    const auto share = [&](double busy) { return busy * Phase::kBins / (cores * phase.cycles); };
    for (int i = 0; i < ascend::kCount<ascend::Pipe>; ++i) {
      const auto pipe = static_cast<ascend::Pipe>(i);
      const Phase::Bins& bins = phase.activity[static_cast<int>(kind)][i];
      if (bins.empty()) continue;
      pipes.push_back(Json::Object({{"kind", Name(kind)},
                                    {"pipe", Name(pipe)},
                                    {"busy", phase.Utilization(kind, pipe)},
                                    {"bins", Json::Array(bins, share)}}));
    }
  }
  return pipes;
}

Json Describe(const Phase& phase, ascend::Chip chip, const ascend::Kernel& kernel) {
  const double hbm = ascend::RatesOf(chip).hbm * phase.cycles;
  const auto line = [](const auto& entry) {
    const auto& [kind, runs, busy, waited] = entry.second;
    return Json::Tuple({entry.first, Name(kind), runs, busy, waited});
  };
  const auto core = [&](const auto& c) { return DescribeDetail(*kernel.body(c.id.kind), c); };
  const auto share = [&](double bytes) { return bytes * Phase::kBins / hbm; };
  return Json::Object({{"cycles", phase.cycles},
                       {"detailEnd", phase.detail_end},
                       {"globalBytes", phase.global_bytes},
                       {"hbmBytes", phase.hbm_bytes},
                       {"hbmBusy", phase.hbm_bytes / hbm},
                       {"hbm", Json::Array(phase.hbm_activity, share)},
                       {"pipes", Json::Array(DescribePipes(phase))},
                       {"lines", Json::Array(phase.lines, line)},
                       {"cores", Json::Array(phase.cores, core)}});
}

Json Describe(const KernelReport& kernel, const Report& report) {
  const auto excerpt = [](const Excerpt& e) {
    return Json::Object({{"title", e.title}, {"first", e.first_line}, {"text", e.text}});
  };
  const auto pair = [](const auto& entry) { return Json::Tuple({entry.first, entry.second}); };
  const std::optional<ascend::Program>& program = report.program;
  return Json::Object({{"name", kernel.name},
                       {"launch", kernel.launch},
                       {"tasks", kernel.tasks},
                       {"calls", Json::Array(kernel.calls)},
                       {"schedule", Json::Array(kernel.schedule, pair)},
                       {"excerpts", Json::Array(kernel.excerpts, excerpt)},
                       {"work", Describe(kernel.work, report.roofs)},
                       {"seconds", kernel.seconds},
                       {"launchSeconds", kernel.launch_seconds},
                       {"limit", Bottleneck(report, kernel)},
                       {"profile", kernel.profile ? Describe(*kernel.profile, program->chip,
                                                             program->kernels[kernel.launch])
                                                  : Json()}});
}

Json DescribeChip(ascend::Chip chip) {
  const auto space = [&](absl::string_view name) {
    return Json::Tuple({name, SizeOf(chip, *ascend::FromName<ascend::Space>(name)).usable});
  };
  return Json::Object({{"clock", ascend::RatesOf(chip).cycles_per_second},
                       {"spaces", Json::Array(ascend::kNames<ascend::Space>, space)}});
}

Json Describe(const Report& report) {
  const auto size = [](const auto& entry) { return Json::Tuple({entry.first, entry.second}); };
  const auto call = [](const Report::Call& c) { return Json::Tuple({c.op, c.line}); };
  const auto kernel = [&](const KernelReport& k) { return Describe(k, report); };
  const auto rows = [](const auto& entry) { return Json::Array(entry.second); };
  const auto peak = [&](const auto& entry) {
    return Json::Tuple({ir::Name(entry.first), report.roofs.operations.at(entry.first)});
  };
  return Json::Object({{"file", report.file},
                       {"text", report.text},
                       {"target", report.target},
                       {"chip", report.program ? DescribeChip(report.program->chip) : Json()},
                       {"cores", report.cores},
                       {"sizes", Json::Array(report.sizes, size)},
                       {"calls", Json::Array(report.calls, call)},
                       {"routing", Json::Array(report.routing, rows)},
                       {"bandwidth", report.roofs.bytes},
                       {"peaks", Json::Array(report.work.operations, peak)},
                       {"work", Describe(report.work, report.roofs)},
                       {"seconds", report.seconds()},
                       {"launches", report.launches()},
                       {"failure", report.failure.message()},
                       {"failureLine", report.failure_line},
                       {"kernels", Json::Array(report.kernels, kernel)}});
}

}  // namespace

std::string MakePage(const Report& report) {
  // Inside a script element, only '<' can start markup.
  const std::string data = absl::StrReplaceAll(Describe(report).text(), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPageHtml,
                             {{"$STYLE", kPageStyle}, {"$DATA", data}, {"$SCRIPT", kPageScript}});
}

bool IsPage(absl::string_view text) {
  return absl::StartsWith(text, "<!doctype html>\n<!-- Made by tilejit explain. -->");
}

}  // namespace tilejit::explain
