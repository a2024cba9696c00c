#include "backends/cpu/rows/residency.h"

#include <algorithm>

namespace tilejit::cpu {
namespace {

namespace op = ir::tile::op;
using ir::tile::Kernel;
using ir::tile::Op;
using ir::tile::Region;
using ir::tile::ValueMap;

// In the units of ScalarOpInfo::cost.
constexpr int kDearToRepeat = 6;

// The tile, if the op can be evaluated inside its users' loops.
std::optional<ir::tile::Value> LazyResult(const Op& op) {
  if (const auto* map = op.As<op::Map>()) return map->result;
  if (const auto* lookup = op.As<op::Lookup>()) return lookup->result;
  if (const auto* load = op.As<op::Load>()) return load->result;
  if (const auto* broadcast = op.As<op::Broadcast>()) return broadcast->result;
  if (const auto* move = op.As<op::Move>()) return move->result;
  if (const auto* narrow = op.As<op::Narrow>()) return narrow->result;
  return std::nullopt;
}

class Planner {
 public:
  explicit Planner(const Kernel& kernel) : kernel_(kernel), facts_(kernel), plan_(kernel) {}

  ValueMap<Residency> Run() && {
    Price(kernel_.body, 0);
    Decide(kernel_.body, 0);
    return std::move(plan_);
  }

 private:
  struct Facts {
    int cost = 0;  // Of evaluating it from tiles that are in memory anyway.
    int loop_depth = 0;
    const void* evaluated_by = nullptr;  // One of the loops that would.
    bool repeated = false;
  };

  // Whether the op loads a vec tile an element at a time.
  bool IsScattered(const Op& op) const {
    const auto* load = op.As<op::Load>();
    if (!load || load->format || kernel_.type(load->result).space != ir::tile::Space::kVec ||
        kernel_.type(load->result).cols == 1)
      return false;
    if (load->ids && kernel_.type(*load->ids).cols > 1) return true;
    return load->from.col_stride != 1 && load->from.col_stride != 2 && load->from.row_stride != 1;
  }

  void Price(const Region& region, int depth) {
    for (const Op& op : region) {
      if (const Region* body = BodyOf(op)) Price(*body, depth + (op.As<op::For>() != nullptr));
      const std::optional<ir::tile::Value> result = LazyResult(op);
      if (!result) continue;
      const auto* map = op.As<op::Map>();
      int cost = map ? Info(map->op).cost : IsScattered(op) ? kDearToRepeat : 0;
      for (ir::tile::Value operand : TileOperands(kernel_, op)) {
        // A column is evaluated once a row, outside the vector loop.
        const bool hoisted = kernel_.type(operand).cols < kernel_.type(*result).cols;
        if (!hoisted) cost += facts_[operand].cost;
      }
      facts_[*result] = {std::min(cost, kDearToRepeat), depth};
      plan_[*result].is_cheap = cost < kDearToRepeat;
    }
  }

  void Use(ir::tile::Value tile, const void* loop, int depth, bool repeated) {
    Facts& facts = facts_[tile];
    ++plan_[tile].users;
    facts.repeated |=
        repeated || depth > facts.loop_depth || (facts.evaluated_by && facts.evaluated_by != loop);
    facts.evaluated_by = loop;
  }

  // From the last op back, so that each tile is decided after all its users.
  void Decide(const Region& region, int depth) {
    for (auto op = region.rbegin(); op != region.rend(); ++op) {
      const auto* loop = op->As<op::For>();
      for (size_t i = 0; loop && i < loop->carries.size(); ++i) {
        const op::Carry& carry = loop->carries[i];
        if (kernel_.IsTile(carry.next)) Use(carry.next, &carry, depth + 1, false);
      }
      if (const Region* body = BodyOf(*op)) Decide(*body, depth + (loop != nullptr));

      const void* evaluator = &*op;
      bool repeated = false;
      if (const std::optional<ir::tile::Value> result = LazyResult(*op)) {
        const Facts& facts = facts_[*result];
        plan_[*result].kept = facts.repeated && facts.cost >= kDearToRepeat &&
                              (op->As<op::Map>() || IsScattered(*op));
        if (!plan_[*result].kept)
          std::tie(evaluator, repeated) = std::tie(facts.evaluated_by, facts.repeated);
      }
      for (ir::tile::Value operand : TileOperands(kernel_, *op)) {
        const auto* broadcast = op->As<op::Broadcast>();
        const bool each_row =
            broadcast && kernel_.type(operand).rows < kernel_.type(broadcast->result).rows;
        Use(operand, evaluator, depth, repeated || each_row);
      }
    }
  }

  const Kernel& kernel_;
  ValueMap<Facts> facts_;
  ValueMap<Residency> plan_;
};

}  // namespace

ValueMap<Residency> PlanResidency(const Kernel& kernel) { return Planner(kernel).Run(); }

}  // namespace tilejit::cpu
