#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"

#include "backends/ascend/program/program.h"

// The functions that a kernel is printed as, in C++ and in PTO IR alike.
namespace tilejit::ascend {

// Refuses bias tiles, which the compiler never makes.
absl::Status CheckPrintable(const Kernel& kernel);

// A file's first line: a comment that says how to launch the kernel.
std::string Banner(Chip chip, const Kernel& kernel);

struct FunctionParameter {
  enum Kind : uint8_t { kBytes, kAddresses, kInteger };
  Kind kind;
  std::string name;
};

// The buffers, the symbols, `tasks` and `blocks`. A mixed kernel then has `ring` and `ffts`.
std::vector<FunctionParameter> EntryParameters(const Kernel& kernel);

// A run of the statements of a body's own block: a stage, or what lies between stages.
struct Section {
  absl::Span<const Statement> statements;
  std::string function;  // Empty unless it is a stage.
  // What the statements use of the entry's parameters, and of `block` and `subblock`.
  std::vector<FunctionParameter> parameters;
  bool hands_over = false;
};

// The sections point into `kernel`.
std::vector<Section> SectionsOf(const Kernel& kernel, Core core);

}  // namespace tilejit::ascend
