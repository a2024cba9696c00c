// Finds the compiled functions that compute a split, and remembers them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "frontends/ggml/backend/functions.h"
#include "frontends/ggml/backend/translator.h"

namespace tilejit::ggml::backend {

// The translation of all stages with one key.
struct Program {
  std::shared_ptr<const NamedFunction> function;
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  std::string failure;
};

// A program, with a tensor for each of its inputs and then each of its outputs.
struct Step {
  std::shared_ptr<const Program> program;
  std::vector<Node> tensors;
  Node last_op;
  int ops;
};

class Planner {
 public:
  // Gives the steps of `graph`, which last until the next call. It compiles any new code, on the
  // threads of `context`.
  Status Plan(const ggml_cgraph& graph, const Context& context, const std::vector<Step>** steps);

  int64_t translations() const { return translations_; }

 private:
  Status AddSteps(const Split& split, OpRange range, std::vector<Step>& steps);
  std::shared_ptr<Program> ProgramFor(const Stage& stage);
  bool CompileNewPrograms(const Context& context);

  std::unordered_map<std::string, std::shared_ptr<Program>> programs_;  // By their stages' key.
  std::vector<std::shared_ptr<Program>> uncompiled_;
  std::unordered_map<uint64_t, std::vector<Step>> plans_;  // By their graph's identity.
  size_t planned_steps_ = 0;
  int64_t translations_ = 0;
  Stage stage_;
};

}  // namespace tilejit::ggml::backend
