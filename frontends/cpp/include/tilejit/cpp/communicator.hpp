#pragma once

#include <cstdint>

#include "tilejit/cpp/engine.hpp"
#include "tilejit/cpp/status.hpp"

namespace tilejit {

using Transport = detail::Sized<tilejit_transport>;
using CommunicatorOptions = detail::Sized<tilejit_communicator_options>;

// One rank's end of a transport. The methods are those of tilejit_communicator.
class Communicator : public detail::Owner<tilejit_communicator, tilejit_communicator_destroy> {
 public:
  // A failure is passed on to every call that is given this communicator.
  explicit Communicator(const tilejit_transport& transport, const CommunicatorOptions& options = {})
      : Owner([&](tilejit_communicator** made) {
          Status status(tilejit_communicator_create(&transport, &options, made));
          if (!status.ok()) *made = tilejit_communicator_failed(status.message());
          return status;
        }) {}
  // Takes over one that tilejit_communicator_create_local made.
  explicit Communicator(tilejit_communicator* handle)
      : Owner([&](tilejit_communicator** made) {
          *made = handle;
          if (handle != nullptr) return Status();
          return Status(TILEJIT_BAD_INPUT, "the communicator is NULL; check the call that made it");
        }) {}

  // Never null, which in a context would mean that this is the only rank.
  tilejit_communicator* handle() const {
    return Owner::handle() ? Owner::handle() : tilejit_communicator_failed(nullptr);
  }

  // For a call that needs nothing else lent.
  Context context() const {
    Context context;
    context.communicator = handle();
    return context;
  }
  Status withdraw(const char* reason) const { return Use(tilejit_communicator_withdraw, reason); }
};

}  // namespace tilejit
