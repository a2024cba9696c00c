#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

#include "backends/ascend/card/card.h"
#include "engine/engine.h"
#include "frontends/cli/doctor/probe.h"

// Calls as a server makes them: on its own stream, with tensors on the device and weights in
// slices, and with no wait between them. Each takes the result of the one before.
namespace tilejit::doctor {

// Its graph is what the calls compute together.
Probe StreamProbe();

class StreamProber {
 public:
  static absl::StatusOr<StreamProber> Create(const engine::Engine& engine,
                                             std::shared_ptr<ascend::card::Card> card);

  // `inputs` are those of StreamProbe.
  absl::StatusOr<std::vector<float>> Run(const std::vector<std::vector<float>>& inputs);

 private:
  StreamProber(engine::Engine engine, std::shared_ptr<ascend::card::Card> card)
      : engine_(std::move(engine)), card_(std::move(card)) {}

  engine::Engine engine_;
  std::shared_ptr<ascend::card::Card> card_;
  std::unique_ptr<engine::Function> step_;
  DeviceMemory memory_;
  std::unique_ptr<DeviceStream> stream_;
};

}  // namespace tilejit::doctor
