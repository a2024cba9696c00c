#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "engine/engine.h"
#include "engine/function.h"
#include "engine/threads/fork_safety.h"
#include "tilejit/tilejit.h"

struct tilejit_engine {
  tilejit::engine::Engine impl;
};

struct tilejit_function {
  // A copy of `text` that lasts as long as the function.
  const char* Keep(std::string text) const {
    const std::lock_guard lock(kept_mutex);
    return kept.insert(std::move(text)).first->c_str();
  }

  std::shared_ptr<tilejit::engine::Function> impl;
  mutable tilejit::engine::Mutex kept_mutex;
  mutable std::set<std::string> kept;
};

struct tilejit_phases {
  std::shared_ptr<tilejit::engine::Function> function;
  std::unique_ptr<tilejit::engine::PhasedCall> impl;
};
