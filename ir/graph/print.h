#pragma once

#include <string>

#include "ir/graph/graph.h"
#include "ir/graph/specialize.h"

namespace tilejit::ir {

// Canonical graph text: it parses back to the same graph, and two graphs that differ only in
// comments, spacing or the names of intermediate values print alike. If `dims` is given, the
// static dimensions among them are printed as numbers.
std::string PrintGraph(const Graph& graph, absl::Span<const DimBinding> dims = {});

// A number, flag, word or list as graph text spells it.
std::string PrintLiteral(const Argument& literal, absl::Span<const std::string> dim_names);

}  // namespace tilejit::ir
