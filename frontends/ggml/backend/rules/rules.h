// Which of ggml's ops we take, and what each becomes.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "frontends/ggml/backend/translator.h"

namespace tilejit::ggml::backend {

struct Rule {
  std::string_view name;  // As ggml_op_desc gives it.
  // How many operands, and words of parameters, the rule knows of. A node with more comes from a
  // newer ggml, and is declined.
  int sources;
  int params;
  // Returns why a node is declined, or null.
  const char* (*decline)(Node node);
  Term (*translate)(Translator& translator, Node node);
  // The rule computes in f32, and its result has yet to be rounded to the node's type.
  bool gives_f32 = true;
  // For elementwise ops: the result for each element. `b` is unset if there is one operand.
  Value (*map)(Node node, Value a, Value b) = nullptr;
};

const Rule* RuleFor(Node node);

// Returns why the node is left to another back end, or null if it can be translated.
const char* WhyDeclined(Node node);

// Whether this is attention in which a sequence lists a cell of the cache twice. Its translation
// would count that cell once, and only the data can tell.
bool ListsCellTwice(Node node);

// For the files of this folder.
void AddElementwiseRules(std::vector<Rule>& rules);
void AddRowRules(std::vector<Rule>& rules);
void AddCopyRules(std::vector<Rule>& rules);
void AddMatmulRules(std::vector<Rule>& rules);
void AddAttentionRules(std::vector<Rule>& rules);

const char* UnlessAllFloats(Node node);

inline Value AsF32(Value value, Node tensor) {
  return tensor->type == GGML_TYPE_F32 ? value : cast(value, f32);
}

// `x` in the type in which ggml multiplies it by `weight`.
Value AsActivations(Value x, Node weight);
// The f32 product of activations and weights for `node`, a MUL_MAT or a MUL_MAT_ID.
Value Multiply(Node node, Value x, Value weights, const Arg& bias = {}, const Arg& groups = {});

// ALiBi's factor on the mask, as [heads].
Value AlibiSlopes(Translator& translator, int64_t heads, float max_bias);

// A view of the first ids of a descending sort is a top-k.
std::optional<Term> LeadersOfSort(Translator& translator, Node view);

}  // namespace tilejit::ggml::backend
