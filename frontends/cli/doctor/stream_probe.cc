#include "frontends/cli/doctor/stream_probe.h"

#include <string>

#include "backends/ascend/card/card_stream.h"
#include "frontends/text/parse.h"
#include "ir/support/status.h"

namespace tilejit::doctor {
namespace {

constexpr int kChainedCalls = 8;
constexpr int64_t kSlices = 4;
constexpr int64_t kSliceWidth = 2048;
constexpr int64_t kSliceBytes = kSliceWidth * sizeof(float);
constexpr int64_t kTensorBytes = kSlices * kSliceBytes;
// Whole numbers stay exact, and no call commutes with another.
constexpr char kStep[] =
    "input x: f32[slices, width]\nweight w: f32[slices, width]\noutput y = x * 2 + w";

}  // namespace

Probe StreamProbe() {
  const Values small{Values::kWhole, -9, 9};
  std::string sum = "a";
  for (int call = 0; call < kChainedCalls; ++call) {
    sum = absl::StrCat("(", sum, ") * 2 + slice(b, start=", call * kSliceWidth,
                       ", stop=", (call + 1) * kSliceWidth, ")");
  }
  return {"enqueued calls with slices keep their order",
          {{.shape = {kSlices, kSliceWidth}, .values = small},
           {.shape = {kSlices, kChainedCalls * kSliceWidth}, .values = small}},
          "y = " + sum};
}

absl::StatusOr<StreamProber> StreamProber::Create(const engine::Engine& engine,
                                                  std::shared_ptr<ascend::card::Card> card) {
  StreamProber prober(engine, std::move(card));
  TJ_ASSIGN_OR_RETURN(ir::Graph graph, text::ParseGraph(kStep, "probe.tj"));
  TJ_ASSIGN_OR_RETURN(prober.step_, engine.MakeFunction(std::move(graph)));
  TJ_ASSIGN_OR_RETURN(prober.memory_, prober.card_->Allocate((2 + kChainedCalls) * kTensorBytes));
  TJ_ASSIGN_OR_RETURN(prober.stream_, prober.card_->OpenStream(nullptr));
  return prober;
}

absl::StatusOr<std::vector<float>> StreamProber::Run(
    const std::vector<std::vector<float>>& inputs) {
  std::byte *from = memory_.get(), *to = from + kTensorBytes, *const weights = to + kTensorBytes;
  TJ_RETURN_IF_ERROR(card_->Upload(from, inputs[0].data(), kTensorBytes));
  TJ_RETURN_IF_ERROR(card_->Upload(weights, inputs[1].data(), kChainedCalls * kTensorBytes));
  const auto tensor = [&](const void* data, bool sliced) {
    return engine::Tensor{.shape = {kSlices, kSliceWidth},
                          .data = data,
                          .sliced = sliced,
                          .device = {engine::Device::kAscend, card_->index()}};
  };
  void* stream = static_cast<ascend::card::CardStream&>(*stream_).handle();
  // It is overwritten for each call, so the runtime must have copied it.
  const void* table[kSlices];
  absl::Status status;
  for (int call = 0; call < kChainedCalls && status.ok(); ++call) {
    for (int64_t slice = 0; slice < kSlices; ++slice) {
      table[slice] = weights + (slice * kChainedCalls + call) * kSliceBytes;
    }
    status = step_->Run({tensor(from, false), tensor(table, true)}, {tensor(to, false)},
                        {.stream = stream});
    std::swap(from, to);
  }
  status.Update(engine_.Wait(stream));
  TJ_RETURN_IF_ERROR(status);
  std::vector<float> result(kSlices * kSliceWidth);
  TJ_RETURN_IF_ERROR(card_->Download(result.data(), from, kTensorBytes));
  return result;
}

}  // namespace tilejit::doctor
