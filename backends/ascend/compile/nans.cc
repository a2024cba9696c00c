#include "backends/ascend/compile/nans.h"

#include <cmath>
#include <map>

#include "ir/support/overloaded.h"

namespace tilejit::ascend::compile {
namespace {

class NanFinder {
 public:
  using Value = ir::tile::Value;

  explicit NanFinder(const ir::tile::Kernel& kernel) : kernel_(kernel) {}

  // A loop hands NaNs back to its start, so this goes on until no more are found.
  std::set<Value> Run() && {
    size_t found = 0;
    do {
      found = nans_.size();
      Visit(kernel_.body);
    } while (nans_.size() > found);
    return std::move(nans_);
  }

 private:
  bool Has(Value tile) const { return nans_.contains(tile); }
  void Set(Value value, bool may) {
    if (may && kernel_.IsTile(value) && ir::IsFloat(kernel_.type(value).dtype)) nans_.insert(value);
  }

  void VisitMap(const ir::tile::op::Map& map) {
    const std::vector<Value>& x = map.operands;
    if (map.op == ir::ScalarOp::kNotEqual && x[0] == x[1]) tested_[map.result] = x[0];
    if (map.op != ir::ScalarOp::kSelect) {
      return Set(map.result, map.op != ir::ScalarOp::kCast || Has(x[0]));
    }
    const auto test = tested_.find(x[0]);
    Set(map.result, Has(x[1]) || (Has(x[2]) && (test == tested_.end() || test->second != x[2])));
  }

  void Visit(const ir::tile::Region& region) {
    namespace op = ir::tile::op;
    for (const ir::tile::Op& next : region) {
      if (const ir::tile::Region* body = BodyOf(next)) Visit(*body);
      Match(
          next.kind, [&](const op::Map& map) { VisitMap(map); },
          [&](const op::Splat& splat) {
            const auto* number = std::get_if<float>(&splat.value);
            Set(splat.result, number && std::isnan(*number));
          },
          [&](const op::Broadcast& broadcast) { Set(broadcast.result, Has(broadcast.tile)); },
          [&](const op::Reduce& reduce) {
            Set(reduce.result, reduce.op == ir::ScalarOp::kAdd || Has(reduce.tile));
          },
          [&](const op::For& loop) {
            for (const op::Carry& carry : loop.carries) {
              Set(carry.inside, Has(carry.init) || Has(carry.next));
              Set(carry.result, Has(carry.inside));
            }
          },
          [&](const auto& other) {
            if constexpr (requires { other.result; }) Set(other.result, true);
          });
    }
  }

  const ir::tile::Kernel& kernel_;
  std::set<Value> nans_;
  std::map<Value, Value> tested_;  // From x != x to x.
};

}  // namespace

std::set<ir::tile::Value> TilesWithNans(const ir::tile::Kernel& kernel) {
  return NanFinder(kernel).Run();
}

}  // namespace tilejit::ascend::compile
