#pragma once

#include "engine/ranks/transport.h"
#include "ir/support/status.h"
#include "tilejit/tilejit.h"

namespace tilejit::c {

// Owns a transport that a host has filled in.
class HostTransport final : public engine::Transport {
 public:
  explicit HostTransport(const tilejit_transport& transport) : transport_(transport) {}
  HostTransport(const HostTransport&) = delete;
  HostTransport& operator=(const HostTransport&) = delete;
  ~HostTransport() override {
    if (transport_.destroy) transport_.destroy(transport_.user);
  }

  int rank() const override { return transport_.rank; }
  int ranks() const override { return transport_.ranks; }
  absl::Status AllToAll(const engine::Round& round) override {
    const tilejit_round theirs{round.send,
                               round.send_bytes.data(),
                               round.receive,
                               round.receive_bytes.data(),
                               round.timeout.count(),
                               round.missing.data()};
    const char* const failure = transport_.all_to_all(transport_.user, &theirs);
    return failure ? Fault(failure) : absl::OkStatus();
  }

 private:
  const tilejit_transport transport_;
};

}  // namespace tilejit::c
