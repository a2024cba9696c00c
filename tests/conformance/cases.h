#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace tilejit::conformance {

// A graph to sweep over types and sizes. Its dimensions are among m, n and k; harness/data.h says
// what the names of its inputs mean.
struct Case {
  std::string name;
  // Each entry gives the types $0, $1, ... of one graph, with spaces between them.
  std::vector<std::string> types;
  std::string text;
};

inline void PrintTo(const Case& one, std::ostream* out) { *out << one.name; }

std::vector<Case> ElementwiseCases();
std::vector<Case> RowCases();
std::vector<Case> MatmulCases();
std::vector<Case> AttentionCases();
std::vector<Case> ExpertCases();
std::vector<Case> ViewCases();

}  // namespace tilejit::conformance
