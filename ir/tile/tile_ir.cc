#include "ir/tile/tile_ir.h"

#include "ir/support/overloaded.h"

namespace tilejit::ir::tile {

const Region* BodyOf(const Op& op) {
  if (const auto* loop = op.As<op::For>()) return &loop->body;
  if (const auto* branch = op.As<op::If>()) return &branch->body;
  return nullptr;
}

std::vector<Value> TileOperands(const Kernel& kernel, const Op& op) {
  using Values = std::vector<Value>;
  return Match(
      op.kind, [](const op::Map& map) { return map.operands; },
      [](const op::Mma& mma) { return Values{mma.acc, mma.left, mma.right}; },
      [](const op::Load& load) { return load.ids ? Values{*load.ids} : Values{}; },
      [&](const op::For& loop) {
        Values inits;
        for (const op::Carry& carry : loop.carries) {
          if (kernel.IsTile(carry.init)) inits.push_back(carry.init);
        }
        return inits;
      },
      [](const auto& other) {
        if constexpr (requires { other.tile; }) return Values{other.tile};
        return Values{};
      });
}

}  // namespace tilejit::ir::tile
