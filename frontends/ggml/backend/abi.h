// All that depends on the version of ggml, which has no stable ABI. The other files use its public
// functions, fill its tables of callbacks by name, and find its ops by name.
#pragma once

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace tilejit::ggml::backend {

// How many operands of the whole graph are its node `index`, those of other splits included.
inline int UseCount(const ggml_cgraph& graph, int index) {
  return graph.use_counts ? ggml_node_get_use_count(&graph, index) : 0;
}

// Equal for two computations of one graph, unless it is 0.
template <typename Graph>
uint64_t IdentityOf(const Graph& graph) {
  if constexpr (requires { graph.uid; }) return graph.uid;
  return 0;
}

// Whether an evaluation callback has cut this graph out of a split.
inline bool IsCutShort(const ggml_cgraph& graph) {
  return graph.size == 0 && IdentityOf(graph) == 0;
}

// False on a branch that ggml_build_forward_select did not choose.
inline bool IsChosen(const ggml_tensor* node) { return node->flags & GGML_TENSOR_FLAG_COMPUTE; }

// Compares where our headers put a field with where the host's functions find it. Each field
// follows a table of callbacks, so it moves whenever the table changes.
inline bool LayoutsMatch() {
  if (ggml_tensor_overhead() < sizeof(ggml_tensor)) return false;
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (cpu == nullptr) return true;
  if (cpu->reg != ggml_backend_dev_backend_reg(cpu)) return false;
  if (cpu->reg->api_version != GGML_BACKEND_API_VERSION) return false;
  ggml_backend_t stream = ggml_backend_dev_init(cpu, nullptr);
  ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 1);
  const bool match =
      stream && stream->device == cpu && buffer && buffer->buft == ggml_backend_cpu_buffer_type();
  ggml_backend_buffer_free(buffer);
  ggml_backend_free(stream);
  return match;
}

// An op that was added or removed moves all those after it.
inline bool OpsMatch() {
  const auto is = [](ggml_op op, std::string_view name) { return ggml_op_name(op) == name; };
  return is(GGML_OP_MUL_MAT, "MUL_MAT") && is(GGML_OP_SET_ROWS, "SET_ROWS") &&
         is(GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT") && is(GGML_OP_GLU, "GLU");
}

// Returns how the host's ggml differs from the one whose headers these are, or "".
inline std::string Mismatch() {
  const auto before_suffix = [](std::string_view text) { return text.substr(0, text.find('-')); };
  const std::string_view commit = before_suffix(ggml_commit()), ours = TILEJIT_GGML_COMMIT;
  const bool same_release = before_suffix(ggml_version()) == TILEJIT_GGML_VERSION;
  const bool same_commit = commit == "unknown" || ours == "unknown" || ours.starts_with(commit);
  if (same_release && same_commit && LayoutsMatch() && OpsMatch()) return "";
  return "it was built for ggml " TILEJIT_GGML_VERSION " (commit " +
         std::string(ours.substr(0, 9)) + "), but this program has " +
         (same_release && same_commit ? "another " : "") + "ggml " + ggml_version() + " (commit " +
         ggml_commit() + ")";
}

}  // namespace tilejit::ggml::backend
