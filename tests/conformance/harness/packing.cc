#include "tests/conformance/harness/packing.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"

#include "ir/support/status.h"
#include "tests/conformance/reference/blocks.h"
#include "tests/conformance/reference/interpret.h"

namespace tilejit::conformance {
namespace {

ir::Packing ForeignPacking(ir::DType dtype) {
  return reference::BlockOf(dtype) ? ir::Packing{12, 4} : ir::Packing{8, 8};
}

// The lengths of the runs that a row is cut into, until they repeat. A quantized block is cut into
// words of 4 bytes, and what is left over is at the end where its scale is.
std::vector<int> RunLengths(ir::DType dtype, ir::Packing packing) {
  const reference::Block* block = reference::BlockOf(dtype);
  if (block == nullptr || block->bytes == 1) return {packing.depth};
  std::vector<int> lengths(block->bytes / 4, 4);
  const bool scale_leads = block->halves.empty() || block->halves[0] == 0;
  lengths.insert(scale_leads ? lengths.begin() : lengths.end(), block->bytes % 4);
  return lengths;
}

reference::Array InPackedOrder(const reference::Array& plain, ir::Packing packing) {
  const std::vector<int> lengths = RunLengths(plain.dtype, packing);
  reference::Array packed = plain;
  auto next = packed.data.begin();
  for (int64_t panel = 0; panel < plain.rows(); panel += packing.rows) {
    for (int64_t start = 0, run = 0; start < plain.width(); ++run) {
      const int length = lengths[run % lengths.size()];
      for (int64_t row = panel; row < panel + packing.rows; ++row) {
        next = std::copy_n(plain.row(row).begin() + start, length, next);
      }
      start += length;
    }
  }
  return packed;
}

bool IsToBePacked(absl::string_view name) {
  return absl::StrContains(name, "packed") && !absl::StrContains(name, "_of_");
}

}  // namespace

absl::StatusOr<Arrays> RunPacked(Subject& subject, const Arrays& inputs, Storage storage) {
  const auto is_packed = [&](size_t i) { return IsToBePacked(subject.graph().inputs()[i].name); };
  std::vector<StoredTensor> stored;
  std::vector<engine::Tensor> views;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Layout layout = is_packed(i) ? Layout::kDense : storage.others;
    views.push_back(stored.emplace_back(StoredTensor::Input(inputs[i], layout)).view());
  }
  TJ_ASSIGN_OR_RETURN(const std::vector<ir::Packing> asked, subject.function().Packings(views));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_packed(i)) continue;
    const ir::Packing packing = storage.packing ? storage.packing
                                : asked[i]      ? asked[i]
                                                : ForeignPacking(inputs[i].dtype);
    stored[i] = StoredTensor::Input(InPackedOrder(inputs[i], packing), storage.packed);
    views[i] = stored[i].view();
    views[i].packing = packing;
  }
  return subject.RunOnViews(views, {storage.others}, storage.pool);
}

absl::Status CheckWithPacking(Subject& subject, const Sizes& sizes, const Arrays& inputs,
                              Storage storage, Sharpness& sharpness) {
  const ir::Graph& graph = subject.graph();
  TJ_ASSIGN_OR_RETURN(const Arrays wanted,
                      reference::Interpret(graph, DimValues(graph, sizes), inputs));
  TJ_ASSIGN_OR_RETURN(const Arrays got, RunPacked(subject, inputs, storage));
  for (const reference::Array& output : wanted) {
    if (!std::ranges::all_of(output.data, &reference::Number::is_exact)) sharpness.Add(output);
  }
  return subject.CompareOutputs(got, wanted);
}

}  // namespace tilejit::conformance
