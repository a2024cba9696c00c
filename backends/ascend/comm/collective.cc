#include "backends/ascend/comm/collective.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

#include "backends/ascend/check/check.h"
#include "backends/ascend/comm/generators.h"
#include "backends/ascend/comm/protocol.h"
#include "backends/ascend/program/text.h"
#include "ir/support/status.h"

namespace tilejit::ascend {
namespace {

absl::StatusOr<Kernel> GenerateKernel(Chip chip, const Collective& collective) {
  const auto [kind, ranks, type, algorithm] = collective;
  const auto name = [&, ranks = ranks](absl::string_view what) {
    return absl::StrCat("tilejit_", absl::StrReplaceAll(what, {{"-", "_"}}), "_on_", ranks);
  };
  if (kind == ir::ExchangeKind::kAllReduce) {
    return comm::GenerateAllReduce(
        chip, ranks, type, MakeAllReduceSchedule(algorithm, ranks),
        name(absl::StrCat("allreduce_", Name(algorithm), "_", Name(type))));
  }
  const bool picked = kind == ir::ExchangeKind::kRows;
  return comm::GenerateRows(chip, ranks, picked, name(picked ? "send_rows" : "send_blocks"));
}

}  // namespace

absl::StatusOr<std::optional<Algorithm>> ParseAlgorithm(absl::string_view name) {
  const std::optional<Algorithm> algorithm = FromName<Algorithm>(name);
  if (algorithm || name.empty()) return algorithm;
  return BadInput("there is no allreduce schedule '", name, "'; choose one of ",
                  absl::StrJoin(kNames<Algorithm>, ", "));
}

absl::StatusOr<CollectiveCall> PlanCollective(const ir::Exchange& exchange,
                                              absl::Span<const int64_t> symbols,
                                              const WindowLayout& window, int rank, int64_t ticks,
                                              absl::string_view algorithm) {
  TJ_RETURN_IF_ERROR(window.Check());
  const int ranks = window.ranks;
  if (rank < 0 || rank >= ranks || (exchange.ranks != 0 && exchange.ranks != ranks)) {
    return BadInput("the windows join ", ranks, " ranks, and this is rank ", rank, " of ",
                    exchange.ranks != 0 ? exchange.ranks : ranks);
  }
  TJ_ASSIGN_OR_RETURN(const std::optional<Algorithm> chosen, ParseAlgorithm(algorithm));
  const Type type = TypeOf(exchange.dtype);
  const int64_t width = exchange.width.Evaluate(symbols);
  const int64_t positions = exchange.positions.Evaluate(symbols);
  if (width < 0 || width > kMaxSymbol / ByteSize(type) || positions < 0 || positions > kMaxSymbol) {
    return Refused("the exchange is larger than ", kMaxSymbol, " bytes or rows; split the call");
  }

  CollectiveCall call{{exchange.kind, ranks}, comm::Protocol::Symbols(window, rank, ticks)};
  const int64_t bytes = width * ByteSize(type);
  std::vector<int64_t> sizes;
  switch (exchange.kind) {
    case ir::ExchangeKind::kAllReduce:
      if (type != Type::kF32 && type != Type::kI32) return Bug("an allreduce of ", Name(type));
      call.collective.type = type;
      call.collective.algorithm =
          chosen.value_or(ChooseAlgorithm(ranks, bytes, exchange.batch_invariant));
      sizes = comm::AllReduceSymbols(
          window, MakeAllReduceSchedule(call.collective.algorithm, ranks), width);
      break;
    case ir::ExchangeKind::kBlocks:
      sizes = comm::RowSymbols(window, {bytes, /*positions=*/1, ranks, ranks});
      break;
    case ir::ExchangeKind::kRows:
      sizes = comm::RowSymbols(window, {bytes, positions, exchange.source_rows.Evaluate(symbols),
                                        exchange.result_rows.Evaluate(symbols)});
      break;
  }
  call.symbols.insert(call.symbols.end(), sizes.begin(), sizes.end());
  return call;
}

absl::StatusOr<Program> GenerateCollective(Chip chip, const Collective& collective) {
  TJ_RETURN_IF_ERROR((WindowLayout{collective.ranks, /*blocks=*/1}.Check()));
  TJ_ASSIGN_OR_RETURN(Kernel kernel, GenerateKernel(chip, collective));
  const std::string file = kernel.name + ".program";
  TJ_ASSIGN_OR_RETURN(Program program,
                      ParseProgram(PrintProgram({chip, {std::move(kernel)}}), file));
  TJ_RETURN_IF_ERROR(CheckProgram(program, file));
  return program;
}

absl::Status AppendCollectives(const ir::Plan& plan, Program& program) {
  int64_t ranks = 8;
  for (const ir::Plan::Launch& launch : plan.launches) {
    if (launch.exchange && launch.exchange->ranks != 0) ranks = launch.exchange->ranks;
  }
  std::set<Collective> collectives;
  for (const ir::Plan::Launch& launch : plan.launches) {
    if (!launch.exchange || ranks > WindowLayout::kMaxRanks) continue;
    Collective collective{launch.exchange->kind, static_cast<int>(ranks)};
    const bool adds = collective.kind == ir::ExchangeKind::kAllReduce;
    if (adds) collective.type = TypeOf(launch.exchange->dtype);
    for (int i = 0; i < (adds ? kCount<Algorithm> : 1); ++i) {
      collective.algorithm = static_cast<Algorithm>(i);
      collectives.insert(collective);
    }
  }
  for (const Collective& collective : collectives) {
    TJ_ASSIGN_OR_RETURN(Program one, GenerateCollective(program.chip, collective));
    program.kernels.push_back(std::move(one.kernels[0]));
  }
  return absl::OkStatus();
}

}  // namespace tilejit::ascend
