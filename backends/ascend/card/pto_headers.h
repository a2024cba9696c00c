#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"

#include "backends/ascend/program/vocabulary.h"

namespace tilejit::ascend::card {

// The user's copy of the PTO-ISA headers. They carry no version, so their text must tell.
class PtoHeaders {
 public:
  // Reads every file under `include`/pto.
  static absl::StatusOr<PtoHeaders> Read(const std::string& include);

  // Returns a line for each file, with its hash and its name.
  std::string Digests() const;
  // Refuses the revisions with which kernels for `chip` are known to fail, and gives the remedy.
  absl::Status CheckFit(Chip chip) const;
  // Whether a5's TPipe starts with no credits, as CANN 9.1's does. Kernels then leave them to it.
  bool A5RingStartsEmpty() const;

 private:
  std::string RingSource(Chip chip) const;

  std::string include_;
  std::map<std::string, std::string> files_;  // By path from `include_`.
};

}  // namespace tilejit::ascend::card
