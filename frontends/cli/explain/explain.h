#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "backends/ascend/compile/options.h"
#include "engine/call/dims.h"
#include "engine/options.h"
#include "engine/tensor.h"
#include "frontends/cli/explain/report.h"
#include "ir/graph/graph.h"

namespace tilejit::explain {

// One call of a graph.
struct Subject {
  const ir::Graph& graph;
  engine::Dims dims;  // Each has a value.
  engine::Options options;
  bool pack = false;
  // One for each input. Those that have no data yet are dense.
  absl::Span<const engine::Tensor> inputs;
  // Gives data to the inputs that are marked. It is called once.
  std::function<absl::Status(const std::vector<bool>& wanted)> fill;
  ascend::compile::Options ascend;
};

// Compiles the call and times it. On Ascend the times are modelled, and only the inputs that steer
// the kernels, such as the router's, are filled. A program that the checker refuses, or that
// faults, still gives a report.
absl::StatusOr<Report> ExplainGraph(const Subject& subject);

// The same for the text of an Ascend program, whose kernels run in order on buffers of any size.
// `sizes` has the value of each symbol, and may have "tasks".
absl::StatusOr<Report> ExplainProgram(absl::string_view text, absl::string_view file,
                                      const std::map<std::string, int64_t>& sizes, int clusters);

}  // namespace tilejit::explain
