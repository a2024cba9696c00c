#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

#include "engine/function.h"
#include "frontends/cli/host_tensors.h"
#include "frontends/cli/inputs.h"

namespace tilejit::bench {

// A graph on one thread, as generated code (with fallback forbidden) and on Eigen.
class Workload {
 public:
  // `path` is from the project's root.
  static absl::StatusOr<Workload> Load(const std::string& path);

  absl::StatusOr<cli::Inputs> RandomInputs(std::vector<std::string> dims, uint64_t seed) const;
  engine::Function& generated() const { return *generated_; }
  engine::Function& fallback() const { return *fallback_; }

  // Runs both, and fails unless they agree to this relative error.
  absl::Status CheckAgreement(absl::Span<const engine::Tensor> inputs, double tolerance) const;

 private:
  std::unique_ptr<engine::Function> generated_;
  std::unique_ptr<engine::Function> fallback_;
};

// The times of one contender's rounds.
class Timings {
 public:
  absl::Status Time(absl::FunctionRef<absl::Status()> work);
  double best_ms() const { return sorted_ms_.front(); }
  double median_ms() const { return sorted_ms_[sorted_ms_.size() / 2]; }

 private:
  std::vector<double> sorted_ms_;
};

}  // namespace tilejit::bench
