// The process's engine, and the functions that all its models and contexts share.
#pragma once

#include <memory>
#include <string>

#include "tilejit/tilejit.hpp"

namespace tilejit::ggml::backend {

const Engine& SharedEngine();

struct NamedFunction {
  std::string name;
  Function function;
};

// Returns the function of any graph with the same text, or else a new one, named after `subject`.
std::shared_ptr<const NamedFunction> FunctionFor(Graph& graph, const std::string& subject);

}  // namespace tilejit::ggml::backend
