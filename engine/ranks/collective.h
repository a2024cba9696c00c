#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "backends/backend.h"
#include "engine/ranks/communicator.h"
#include "engine/ranks/terms.h"
#include "ir/plan/exchange.h"

namespace tilejit::engine {

// One rank's part in a call that all ranks make together.
//
// The ranks meet at the start of the call and before each exchange, and each shows all the others a
// header. One that has failed says so at the next meeting. All then see the same headers and stop
// at the same point, with no data in flight, so the communicator is fit for the next call.
class Collective {
 public:
  // With no communicator, this is the only rank.
  explicit Collective(Communicator* communicator);
  Collective(const Collective&) = delete;
  Collective& operator=(const Collective&) = delete;
  ~Collective();

  Peers& peers() const { return communicator_; }
  // The largest of all ranks', once they have agreed.
  const Demand& demand() const { return demand_; }

  // The first meeting. With no `call`, it is also the last.
  absl::Status Agree(const Contract& contract, const Contract::Call* call);
  // `launch` is how this rank's code runs the exchange by itself, if it can.
  absl::Status Exchange(const ir::Exchange& exchange, absl::Span<const int64_t> symbols,
                        absl::Span<const Buffer> buffers,
                        std::optional<absl::FunctionRef<absl::Status()>> launch = std::nullopt);
  // The two steps of Exchange, for code whose buffers are not in host memory.
  enum class Route : uint8_t { kNone, kKernels, kTransport };
  // Ranks can join only in kernels of one kind.
  enum class Kernels : uint32_t { kNone, kOnHost, kOnDevice };
  absl::StatusOr<Route> MeetFor(const ir::Exchange& exchange, absl::Span<const int64_t> symbols,
                                Kernels kernels);
  absl::Status Move(const ir::Exchange& exchange, absl::Span<const int64_t> symbols,
                    absl::Span<const Buffer> buffers);
  // Tells the others of `failure`, if they are going to wait for this rank.
  void Withdraw(const absl::Status& failure);

 private:
  // Its size and first field never change, so that any two builds can tell that they differ.
  struct Header {
    uint64_t build;
    int32_t meeting = 0;
    absl::StatusCode code = absl::StatusCode::kOk;
    Kernels kernels = Kernels::kNone;
    uint32_t batch_invariant = 0;
    Terms terms;
  };
  static_assert(sizeof(Header) == 128);
  using Describe = absl::FunctionRef<std::string(Terms::Part)>;

  absl::Status Meet(Header header, absl::string_view failure, Describe describe);
  absl::Status Judge(absl::string_view failure, Describe describe);
  absl::StatusOr<std::vector<std::string>> ShareWords(absl::string_view mine);

  std::unique_ptr<Communicator> alone_;
  Communicator& communicator_;
  absl::InlinedVector<Header, 8> headers_;  // Of the latest meeting.
  const bool claimed_;
  int meetings_held_ = 0;
  int meetings_due_ = 1;
  std::optional<Terms::Part> disputed_;
  Demand demand_;
};

}  // namespace tilejit::engine
