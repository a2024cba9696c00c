#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "engine/observe/log.h"
#include "engine/tensor.h"
#include "engine/threads/fork_safety.h"
#include "engine/warm/warm_ranges.h"
#include "ir/graph/specialize.h"

// Calls described by their shapes alone. docs/operations.md gives the text form.
namespace tilejit::engine {

inline constexpr absl::string_view kWarmListHeader = "tilejit warm-up list";
inline constexpr int kWarmListVersion = 2;  // Version 1 lacks only `:unit=`.

struct WarmSize {
  enum Kind : uint8_t {
    kExactly,
    kLike,  // Any size in the size class of `value`.
    kUpTo,
  };
  Kind kind = kExactly;
  int64_t value = 0;
  bool unbounded = false;  // With kUpTo: larger sizes too, which must need no other code.
  bool operator==(const WarmSize&) const = default;
};

// A range that reaches the last size class, and so covers every size.
inline constexpr WarmSize kAnySize{WarmSize::kUpTo, 4096, true};

struct WarmCall {
  std::vector<WarmSize> dims;
  std::vector<ir::Storage> inputs;   // One for each, or empty if all are dense.
  std::vector<ir::Storage> outputs;  // Dense if empty.
  bool operator==(const WarmCall&) const = default;
};

struct WarmGraph {
  ir::Graph graph;
  std::vector<WarmCall> calls;
};

using WarmList = std::vector<WarmGraph>;

// A graph's lines in a list. Graphs with the same lines share their code.
std::string PrintWarmGraph(const ir::Graph& graph);
std::string PrintWarmList(const WarmList& list);

SizeRange RangeOf(WarmSize size);
// A tensor with no data that is stored in this way.
Tensor StandIn(TensorType type, ir::Storage storage);

// Builds a list from the calls that an engine sees. Safe to call from many threads.
class Recorder {
 public:
  static constexpr size_t kMaxBytes = size_t{16} << 20;

  explicit Recorder(Log& log) : log_(log) {}

  // Keeps one call for each specialization. `sizes` are those of all the dimensions.
  void Add(const ir::Graph& graph, const ir::Specialization& specialization,
           absl::Span<const int64_t> sizes, bool has_peers);
  std::string Text();

 private:
  struct Section {
    std::set<std::string> specializations;
    std::string lines;  // In order, which decides the sizes that are compiled in.
  };

  Log& log_;
  Mutex mutex_;
  std::map<std::string, Section> sections_;
  size_t bytes_ = 0;
};

}  // namespace tilejit::engine
