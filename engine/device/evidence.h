#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "backends/backend.h"
#include "engine/options.h"
#include "engine/threads/fork_safety.h"
#include "ir/graph/primitives.h"
#include "ir/plan/plan.h"

// The folder that a failure on a device, or of its compiler, leaves. docs/card.md lists its files.
namespace tilejit::engine {

inline constexpr absl::string_view kCallFile = "call.txt";
inline constexpr absl::string_view kErrorFile = "error.txt";
inline constexpr absl::string_view kPlanFile = "plan.txt";

// A call, as far as running its kernels needs: the contents of kCallFile.
struct RecordedCall {
  struct Tensor {
    std::string name;
    int64_t bytes = 0;  // Of each slice, if it has any.
    int64_t slices = 0;
  };

  static absl::StatusOr<RecordedCall> Parse(absl::string_view text, absl::string_view file);
  std::string Print() const;

  Target target;
  std::vector<std::pair<std::string, int64_t>> symbols;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

// The name of the file that holds an input's slices, one after another.
std::string InputFile(int input);

// A call that has failed. It refers to all but the files.
struct Incident {
  absl::string_view function;
  absl::string_view graph;
  absl::string_view key;
  const ir::PrimitiveGraph& primitives;
  const ir::Plan& plan;
  absl::Span<const int64_t> symbols;
  std::vector<Listing> files;
  absl::Span<const Buffer> inputs;  // Those that are in host memory. The others have no data.
  bool has_quarantined = false;
};

// Safe to call from many threads.
class Evidence {
 public:
  static constexpr int kMostFolders = 16;
  static constexpr int64_t kMostInputBytes = int64_t{64} << 20;

  // With no `folder`, nothing is written.
  Evidence(Target target, std::string folder) : target_(target), folder_(std::move(folder)) {}

  // Returns `cause` with the call before it and the folder after it. A failure that repeats for the
  // same code is written only once. One that has quarantined a device is always written.
  absl::Status Report(const absl::Status& cause, Incident incident);

 private:
  absl::StatusOr<std::string> Write(absl::string_view error, Incident incident) const;

  const Target target_;
  const std::string folder_;
  Mutex mutex_;
  std::map<std::string, std::string> written_;  // The folder for each failure.
};

}  // namespace tilejit::engine
