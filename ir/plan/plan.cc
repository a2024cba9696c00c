#include "ir/plan/plan.h"

#include <algorithm>
#include <set>
#include <sstream>
#include <utility>

#include "ir/support/status.h"

namespace tilejit::ir {
namespace {

// One description of the layout serves both directions. An archive moves numbers, names and list
// lengths; `limit` bounds what may be read.
template <typename Archive, typename PlanType>
void Transfer(Archive& archive, PlanType& plan, int inputs, int outputs) {
  archive.Index(plan.slots, std::numeric_limits<int>::max());
  archive.List(plan.temporaries, [&](auto& temporary) {
    archive.Size(temporary.bytes);
    archive.Index(temporary.slot, plan.slots);
  });
  const int temporaries = plan.temporaries.size();
  archive.List(plan.launches, [&](auto& launch) {
    archive.Name(launch.name);
    archive.List(launch.buffers, [&](auto& buffer) {
      archive.Index(buffer.kind, BufferRef::kTemporary + 1);
      archive.Index(buffer.index, buffer.kind == BufferRef::kInput    ? inputs
                                  : buffer.kind == BufferRef::kOutput ? outputs
                                                                      : temporaries);
    });
    archive.List(launch.grid, [&](auto& axis) {
      archive.Size(axis.extent);
      archive.Index(axis.step, kOverflow, 1);
      archive.Index(axis.groups, kOverflow);
    });
    archive.List(launch.nodes,
                 [&](auto& node) { archive.Index(node, std::numeric_limits<int>::max()); });
    archive.Optional(launch.check, [&](auto& check) {
      archive.Index(check.node, std::numeric_limits<int>::max());
      archive.Index(check.status, temporaries);
    });
    archive.Optional(launch.exchange, [&](auto& exchange) {
      archive.Index(exchange.kind, static_cast<int>(ExchangeKind::kRows) + 1);
      archive.Index(exchange.dtype, std::size(kPlainDTypes));
      archive.Index(exchange.ranks, kMaxRanks + 1);
      archive.Size(exchange.width);
      archive.Size(exchange.positions);
      archive.Size(exchange.source_rows);
      archive.Size(exchange.result_rows);
      archive.Index(exchange.batch_invariant, 2);
    });
  });
  archive.List(plan.sorts, [&](auto& sort) {
    archive.Index(sort.node, std::numeric_limits<int>::max());
    archive.Index(sort.result, temporaries);
  });
  // A device's plan with no aliases ends here, as all those in the failure folders of 0.1 do.
  const bool follows_workers = std::ranges::any_of(plan.launches, [](const Plan::Launch& launch) {
    return launch.independent_of > 0 || std::ranges::any_of(launch.grid, &GridAxis::least_step);
  });
  const auto copies = [](const Plan::Launch& launch) { return launch.copies.has_value(); };
  if (!archive.GoesOn(follows_workers || !plan.safe_aliases.empty() ||
                      std::ranges::any_of(plan.launches, copies))) {
    return;
  }
  const auto transfer_alias = [&](auto& alias) {
    archive.Index(alias.output, outputs);
    archive.Index(alias.input, inputs);
  };
  archive.List(plan.safe_aliases, transfer_alias);
  for (auto& launch : plan.launches) archive.Optional(launch.copies, transfer_alias);
  if (!archive.GoesOn(follows_workers)) return;
  for (auto& launch : plan.launches) {
    archive.Index(launch.independent_of, Plan::kMostJointLaunches);
    for (auto& axis : launch.grid) archive.Index(axis.least_step, axis.step);
  }
}

class Writer {
 public:
  static bool GoesOn(bool has_more) { return has_more; }
  void Index(auto value, int64_t = 0, int64_t = 0) {
    absl::StrAppend(&text, static_cast<int64_t>(value), " ");
  }
  void Name(const std::string& name) { absl::StrAppend(&text, "\n", name, " "); }
  void List(const auto& items, auto each) {
    Index(items.size());
    for (const auto& item : items) each(item);
  }
  void Optional(const auto& item, auto each) {
    Index(item.has_value());
    if (item) each(*item);
  }
  void Size(const Dim& size) {
    List(size.terms(), [&](const Dim::Term& term) {
      Index(term.coefficient);
      List(term.symbols, [&](int symbol) { Index(symbol); });
    });
  }

  std::string text;
};

class Reader {
 public:
  Reader(absl::string_view text, int symbols)
      : stream_(std::string(text)), longest_list_(text.size()), symbols_(symbols) {
    stream_.imbue(std::locale::classic());
  }

  bool ReadAll() { return stream_ && (stream_.eof() || (stream_ >> std::ws).eof()); }
  bool GoesOn(bool /*has_more*/) { return !ReadAll(); }

  template <typename T>
  void Index(T& value, int64_t limit, int64_t lowest = 0) {
    int64_t number = 0;
    if (!(stream_ >> number) || number < lowest || number >= limit) {
      stream_.setstate(std::ios::failbit);
    }
    value = static_cast<T>(stream_ ? number : 0);
  }
  void Name(std::string& name) { stream_ >> name; }
  void List(auto& items, auto each) {
    size_t count;
    Index(count, longest_list_);
    while (stream_ && items.size() < count) each(items.emplace_back());
  }
  void Optional(auto& item, auto each) {
    bool present;
    Index(present, 2);
    if (present) each(item.emplace());
  }
  void Size(Dim& size) {
    std::vector<Dim::Term> terms;
    List(terms, [&](Dim::Term& term) {
      stream_ >> term.coefficient;
      Dim product = term.coefficient;
      List(term.symbols, [&](int& symbol) {
        Index(symbol, symbols_);
        product = product * Dim::Symbol(symbol);
      });
      size = size + product;
    });
  }

 private:
  std::istringstream stream_;
  int64_t longest_list_;
  int symbols_;
};

}  // namespace

int GridAxis::MostHalvings() const {
  if (least_step == 0) return 0;
  int halvings = 1;
  while ((step >> halvings) / 2 >= least_step) ++halvings;
  return halvings;
}

int64_t GridAxis::Step(int halvings) const {
  if (least_step == 0 || halvings <= 0) return step;
  return std::max<int64_t>((step >> std::min(halvings, 63)) / least_step, 1) * least_step;
}

int64_t GridAxis::TaskCount(absl::Span<const int64_t> symbols, int halvings) const {
  const int64_t size = std::max<int64_t>(extent.Evaluate(symbols), 0);
  // Each group may end in a partial tile, and no tile is empty.
  return groups == 0 ? CeilDiv(size, Step(halvings))
                     : std::min(size, SaturatingAdd(size / step, groups));
}

int MostHalvings(absl::Span<const GridAxis> grid) {
  int halvings = 0;
  for (const GridAxis& axis : grid) halvings += axis.MostHalvings();
  return halvings;
}

int64_t Plan::Launch::TaskCount(absl::Span<const int64_t> symbols, int halvings) const {
  int64_t count = 1;
  for (auto axis = grid.rbegin(); axis != grid.rend(); ++axis) {
    count = SaturatingMultiply(count, axis->TaskCount(symbols, halvings));
    if (halvings > 0) halvings -= axis->MostHalvings();
  }
  return count;
}

void Plan::RenameNodes(absl::FunctionRef<int(int)> origin) {
  for (Launch& launch : launches) {
    if (launch.check) launch.check->node = origin(launch.check->node);
    std::set<int> nodes;
    for (int node : launch.nodes) nodes.insert(origin(node));
    launch.nodes.assign(nodes.lower_bound(0), nodes.end());
  }
  for (Sort& sort : sorts) sort.node = origin(sort.node);
}

int64_t Plan::LayOutWorkspace(absl::Span<const int64_t> symbols,
                              absl::Span<int64_t> offsets) const {
  std::fill_n(offsets.begin(), slots, 0);
  for (const Temporary& temporary : temporaries) {
    offsets[temporary.slot] = std::max(offsets[temporary.slot], temporary.bytes.Evaluate(symbols));
  }
  int64_t end = 0;
  for (int slot = 0; slot < slots; ++slot) {
    end = SaturatingAdd(end, RoundUp(std::exchange(offsets[slot], end), kAlignment));
  }
  return end;
}

std::string SerializePlan(const Plan& plan) {
  Writer writer;
  Transfer(writer, plan, 0, 0);
  return std::move(writer.text);
}

absl::StatusOr<Plan> ParsePlan(absl::string_view text, int symbols, int inputs, int outputs) {
  Reader reader(text, symbols);
  Plan plan;
  Transfer(reader, plan, inputs, outputs);
  if (!reader.ReadAll() || plan.slots > std::ssize(plan.temporaries)) {
    return BadInput("the plan is damaged, or is not for this graph");
  }
  return plan;
}

}  // namespace tilejit::ir
