#include "frontends/ggml/backend/rules/rules.h"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "frontends/ggml/backend/weights.h"

namespace tilejit::ggml::backend {
namespace {

constexpr int64_t kLeastQuantizedRow = 32;

const char* WhyUnreadable(Node tensor) {
  if (DTypeOf(tensor) == DType{}) return "tilejit has no such type";
  const size_t unit = ggml_type_size(tensor->type);
  if (std::ranges::any_of(tensor->nb, [&](size_t stride) { return stride % unit != 0; })) {
    return "a stride is not whole elements";
  }
  if (IsQuantized(tensor) && (tensor->nb[0] != unit || tensor->ne[0] % kLeastQuantizedRow != 0)) {
    return "a quantized row is not adjacent blocks of 32 values";
  }
  return nullptr;
}

}  // namespace

const Rule* RuleFor(Node node) {
  static const auto& by_name = *[] {
    std::vector<Rule> rules;
    for (const auto add :
         {AddElementwiseRules, AddRowRules, AddCopyRules, AddMatmulRules, AddAttentionRules}) {
      add(rules);
    }
    auto* map = new std::unordered_map<std::string_view, Rule>;
    for (const Rule& rule : rules) map->emplace(rule.name, rule);
    return map;
  }();
  const auto found = by_name.find(ggml_op_desc(node));
  return found == by_name.end() ? nullptr : &found->second;
}

const char* WhyDeclined(Node node) {
  if (ComputesNothing(node)) return nullptr;
  const Rule* rule = RuleFor(node);
  if (rule == nullptr) return "tilejit has no such op";
  const auto is_set = [](auto field) { return field != decltype(field){}; };
  if (std::ranges::any_of(std::span(node->src).subspan(rule->sources), is_set) ||
      std::ranges::any_of(std::span(node->op_params).subspan(rule->params), is_set)) {
    return "it has an operand or a parameter that tilejit does not know";
  }
  if (ggml_is_empty(node)) return nullptr;
  if (const char* why = WhyUnreadable(node)) return why;
  const bool multiplies = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
  for (int i = 0; i < rule->sources; ++i) {
    Node source = node->src[i];
    if (source == nullptr) continue;
    if (ggml_is_empty(source)) return "an operand is empty";
    if (const char* why = WhyUnreadable(source)) return why;
    if (PackingOf(source) != 0 && !(multiplies && i == 0 && IsWholePanels(source))) {
      return "only a matmul reads a packed weight";
    }
  }
  return rule->decline(node);
}

const char* UnlessAllFloats(Node node) {
  const bool floats = std::ranges::all_of(node->src, [](Node at) { return !at || IsFloat(at); });
  return floats && IsFloat(node) ? nullptr : "it is not on floats";
}

}  // namespace tilejit::ggml::backend
