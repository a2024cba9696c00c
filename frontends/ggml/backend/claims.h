// Decides which nodes and weights we ask ggml's scheduler for, among those that we can translate.
#pragma once

#include <cstdint>
#include <vector>

#include "frontends/ggml/backend/tensors.h"

namespace tilejit::ggml::backend {

std::vector<ggml_backend_dev_t> Gpus();

class Claims {
 public:
  Claims() : gpus_(Gpus()) {}

  // Returns why the node is left to another back end, or null.
  const char* WhyNot(Node node);

  // A scheduler has been made for this context, and has computed nothing yet.
  void ExpectProbes() { probing_ = !computed_; }
  void NoteComputing() { computed_ = true; }

 private:
  bool IsProbe(Node attention);

  std::vector<ggml_backend_dev_t> gpus_;
  bool probing_ = false;
  bool computed_ = false;
  int64_t probed_queries_ = 0;
};

}  // namespace tilejit::ggml::backend
