#pragma once

#include <map>
#include <string>

#include "frontends/text/parse.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"

namespace tilejit::test {

using Sizes = std::map<std::string, int64_t>;

// Parses and specializes graph text. A dimension with no size is 64.
inline absl::StatusOr<ir::PrimitiveGraph> Specialized(const std::string& source,
                                                      const Sizes& sizes = {},
                                                      std::vector<ir::Storage> inputs = {}) {
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, text::ParseGraph(source, "g.tj"));
  ir::Specialization specialization{.inputs = std::move(inputs)};
  for (const std::string& name : graph.dim_names()) {
    const int64_t size = sizes.contains(name) ? sizes.at(name) : 64;
    const bool dynamic = graph.is_dynamic(specialization.dims.size());
    specialization.dims.push_back({dynamic, dynamic ? ir::SizeClass(size) : size});
  }
  return ir::Specialize(graph, specialization);
}

}  // namespace tilejit::test
