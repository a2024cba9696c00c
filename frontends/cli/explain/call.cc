#include "frontends/cli/explain/call.h"

#include <algorithm>
#include <cstring>

#include "engine/call/packing.h"
#include "engine/compile/emit.h"
#include "ir/support/status.h"

namespace tilejit::explain {

absl::StatusOr<Call> Call::Specialize(const Subject& subject, const Backend* backend) {
  Call call(subject);
  TJ_ASSIGN_OR_RETURN(engine::Expanded expanded, engine::Expand(subject.graph, subject.dims));
  call.packings_.resize(subject.inputs.size());
  if (subject.pack && backend != nullptr) {
    call.packings_ = engine::ChoosePackings(*backend, subject.graph, expanded.primitives);
  }
  ir::Specialization& specialization = expanded.specialization;
  for (size_t i = 0; i < subject.inputs.size(); ++i) {
    if (!subject.inputs[i].strides.empty()) {
      return BadInput("'", subject.graph.inputs()[i].name, "' is not row-major; store it so");
    }
    if (subject.inputs[i].sliced) call.packings_[i] = {};
    specialization.inputs.push_back(
        {.sliced = subject.inputs[i].sliced, .packing = call.packings_[i]});
  }
  for (int dim = 0; dim < specialization.dims.size(); ++dim) {
    if (specialization.dims[dim].dynamic) call.symbols_.push_back(*subject.dims.value(dim));
  }
  TJ_ASSIGN_OR_RETURN(call.graph_, ir::Specialize(subject.graph, specialization));
  return call;
}

absl::StatusOr<void*> Call::NewMemory(int64_t bytes) {
  constexpr int64_t kAlignment = ir::Plan::kAlignment;
  // Pages that are never touched cost nothing.
  void* memory = std::calloc(ir::SaturatingAdd(bytes, kAlignment), 1);
  if (memory == nullptr) return absl::ResourceExhaustedError("out of memory; choose smaller sizes");
  memory_.emplace_back(memory);
  return static_cast<char*>(memory) + -reinterpret_cast<uintptr_t>(memory) % kAlignment;
}

int64_t Call::BytesOf(const ir::Parameter& tensor) const {
  const ir::Shape shape(tensor.shape.begin() + (tensor.sliced ? 1 : 0), tensor.shape.end());
  return (ir::ElementCount(shape) * ir::ByteSize(tensor.dtype)).Evaluate(symbols_);
}

absl::StatusOr<void*> Call::DataOfInput(int input) {
  const engine::Tensor& given = subject_->inputs[input];
  if (!packings_[input]) return const_cast<void*>(given.data);
  TJ_ASSIGN_OR_RETURN(void* data, NewMemory(BytesOf(graph_.inputs[input])));
  engine::Tensor packed = given;
  packed.data = data;
  packed.packing = packings_[input];
  TJ_RETURN_IF_ERROR(engine::Repack(given, packed));
  return data;
}

absl::Status Call::Allocate(const ir::Plan& plan, absl::FunctionRef<bool(ir::BufferRef)> wanted) {
  using enum ir::BufferRef::Kind;
  plan_ = &plan;
  std::vector<bool> filled;
  for (int i = 0; i < graph_.inputs.size(); ++i) filled.push_back(wanted({kInput, i}));
  TJ_RETURN_IF_ERROR(subject_->fill(filled));
  for (int i = 0; i < graph_.inputs.size(); ++i) {
    const ir::Parameter& input = graph_.inputs[i];
    TJ_ASSIGN_OR_RETURN(void* data, filled[i] || input.sliced ? DataOfInput(i) : NewMemory(0));
    buffers_[kInput].push_back(
        {data, BytesOf(input), input.sliced ? input.shape[0].Evaluate(symbols_) : 0});
  }
  for (int i = 0; i < graph_.outputs.size(); ++i) {
    const int64_t bytes = BytesOf(graph_.outputs[i]);
    TJ_ASSIGN_OR_RETURN(void* data, NewMemory(wanted({kOutput, i}) ? bytes : 0));
    buffers_[kOutput].push_back({data, bytes});
  }
  buffers_[kTemporary].resize(plan.temporaries.size());
  for (int slot = 0; slot < plan.slots; ++slot) {
    std::vector<Buffer*> sharing;
    int64_t most = 0;
    for (int i = 0; i < plan.temporaries.size(); ++i) {
      if (plan.temporaries[i].slot != slot) continue;
      Buffer& buffer = *sharing.emplace_back(&buffers_[kTemporary][i]);
      buffer.bytes = plan.temporaries[i].bytes.Evaluate(symbols_);
      if (wanted({kTemporary, i})) most = std::max(most, buffer.bytes);
    }
    TJ_ASSIGN_OR_RETURN(void* data, NewMemory(most));
    for (Buffer* buffer : sharing) buffer->data = data;
  }
  return absl::OkStatus();
}

std::vector<Buffer> Call::BuffersOf(const ir::Plan::Launch& launch) const {
  std::vector<Buffer> buffers;
  for (const auto& [kind, index] : launch.buffers) buffers.push_back(buffers_[kind][index]);
  return buffers;
}

absl::Status Call::CheckIds(const ir::Plan::Launch& launch) const {
  if (!launch.check) return absl::OkStatus();
  ir::IdStatus found;
  std::memcpy(&found, buffers_[ir::BufferRef::kTemporary][launch.check->status].data, sizeof found);
  if (found.position < 0) return absl::OkStatus();
  return ir::BadIdError(graph_, launch.check->node, found.position, found.id, symbols_);
}

Routing Call::FindRouting() const {
  Routing routing;
  for (const ir::Plan::Sort& sort : plan_->sorts) {
    const auto* offsets =
        static_cast<const int32_t*>(buffers_[ir::BufferRef::kTemporary][sort.result].data);
    const int64_t groups = graph_.nodes[sort.node].As<ir::primitive::GroupBy>()->groups;
    for (int i = 0; i < groups; ++i) routing[sort.node].push_back(offsets[i + 1] - offsets[i]);
  }
  return routing;
}

}  // namespace tilejit::explain
