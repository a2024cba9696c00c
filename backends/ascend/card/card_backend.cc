#include "backends/ascend/card/card_backend.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backends/ascend/card/card.h"
#include "backends/ascend/card/card_code.h"
#include "backends/ascend/card/exchanges.h"
#include "backends/ascend/card/toolchain.h"
#include "ir/support/status.h"

namespace tilejit::ascend::card {
namespace {

class CardBackend final : public DeviceBackend {
 public:
  CardBackend(Chip chip, std::unique_ptr<Backend> simulated, int clusters, Settings settings)
      : chip_(chip),
        simulated_(std::move(simulated)),
        clusters_(clusters),
        settings_(std::move(settings)),
        toolchain_(std::make_shared<LazyToolchain>(chip, settings_)),
        exchanges_(std::make_shared<Exchanges>(toolchain_, clusters)) {}

  std::string Fingerprint() const override { return simulated_->Fingerprint(); }

  ir::Packing PackingFor(ir::DType left, ir::DType weight) const override {
    return simulated_->PackingFor(left, weight);
  }

  absl::StatusOr<std::string> ToolchainKey() const override {
    TJ_ASSIGN_OR_RETURN(const auto toolchain, toolchain_->Get());
    return toolchain->key();
  }

  absl::StatusOr<Compiled> Compile(const ir::PrimitiveGraph& graph,
                                   const CompileOptions& options) const override {
    std::string toolchain;
    Rejected rejected;
    return Build(graph, options, toolchain, rejected);
  }

  absl::StatusOr<Compiled> Build(const ir::PrimitiveGraph& graph, const CompileOptions& options,
                                 std::string& toolchain, Rejected& rejected) const override {
    TJ_ASSIGN_OR_RETURN(Compiled compiled, simulated_->Compile(graph, options));
    Bundle bundle;
    if (absl::Status status = toolchain_->Build(compiled.code, bundle, toolchain); !status.ok()) {
      rejected = {std::move(compiled.plan), std::move(bundle.files)};
      return status;
    }
    return Compiled{std::move(compiled.plan), bundle.Pack()};
  }

  absl::StatusOr<std::unique_ptr<LoadedCode>> Load(absl::string_view code) const override {
    TJ_ASSIGN_OR_RETURN(Bundle bundle, Bundle::Unpack(code));
    return CardCode::Load(chip_, std::move(bundle), clusters_, exchanges_);
  }

  absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph& graph,
                                            const CompileOptions& options,
                                            absl::string_view stage) const override {
    return simulated_->Emit(graph, options, stage);
  }

  absl::StatusOr<std::shared_ptr<Accelerator>> Open(std::optional<int> index) const override {
    absl::StatusOr<std::shared_ptr<Card>> card = Card::Open(chip_, settings_, index);
    if (!absl::IsUnimplemented(card.status())) return card;
    const absl::Status toolchain = toolchain_->Get().status();
    return Refused("there is no card to run on: ", card.status().message(),
                   toolchain.ok() ? "" : ". Also, ", toolchain.message(), ". Target ", Name(chip_),
                   "-sim runs the same kernels on the simulator");
  }

 private:
  const Chip chip_;
  const std::unique_ptr<Backend> simulated_;
  const int clusters_;
  const Settings settings_;
  const std::shared_ptr<LazyToolchain> toolchain_;
  const std::shared_ptr<Exchanges> exchanges_;
};

}  // namespace

std::unique_ptr<DeviceBackend> MakeBackend(Chip chip, std::unique_ptr<Backend> simulated,
                                           int clusters, Settings settings) {
  return std::make_unique<CardBackend>(chip, std::move(simulated), clusters, std::move(settings));
}

}  // namespace tilejit::ascend::card
