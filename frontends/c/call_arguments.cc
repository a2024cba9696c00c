#include "frontends/c/call_arguments.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "frontends/c/boundary.h"
#include "frontends/c/communicator.h"

namespace tilejit::c {
namespace {

constexpr uint64_t kTensorFlags =
    TILEJIT_TENSOR_SLICED | TILEJIT_TENSOR_PACKED(UINT16_MAX, UINT16_MAX);

ir::Packing PackingIn(uint64_t flags) {
  return {static_cast<uint16_t>(flags / TILEJIT_TENSOR_PACKED(1, 0)),
          static_cast<uint16_t>(flags / TILEJIT_TENSOR_PACKED(0, 1))};
}

// Becomes a tensor's shape or strides in place. Moving fresh Extents there stalls a small call.
struct Axes {
  const int64_t* numbers;
  int rank;

  operator engine::Extents() const {
    engine::Extents extents;
    for (int axis = 0; numbers && axis < rank; ++axis) extents.push_back(numbers[axis]);
    return extents;
  }
};

template <typename Tensors>
absl::Status AppendTensor(absl::string_view name, const tilejit_tensor& given, Tensors& tensors) {
  if (given.rank < 1 || given.rank > ir::kMaxRank) {
    return BadInput("'", name, "' has rank ", given.rank, ", but a tensor has 1 to ", ir::kMaxRank,
                    " axes; merge some, or add one of size 1");
  }
  if (given.shape == nullptr) return BadInput("'", name, "' has a NULL shape; give its sizes");
  TJ_RETURN_IF_ERROR(CheckFlags(name, given.flags, kTensorFlags));
  TJ_ASSIGN_OR_RETURN(const ir::DType dtype, ReadDType(name, given.dtype));
  const bool on_host = given.device.kind == TILEJIT_DEVICE_HOST;
  if (!on_host && given.device.kind != TILEJIT_DEVICE_ASCEND) {
    return Refused("'", name, "' is on a device of kind ", given.device.kind, ", which tilejit ",
                   tilejit_version(), " does not know; copy it to the host");
  }
  // With a field left out, the compiler would first zero them all, which shows in a small call.
  tensors.emplace_back(
      dtype, Axes{given.shape, given.rank}, given.data, Axes{given.strides, given.rank},
      (given.flags & TILEJIT_TENSOR_SLICED) != 0,
      engine::Device{on_host ? engine::Device::kHost : engine::Device::kAscend, given.device.index},
      PackingIn(given.flags));
  return absl::OkStatus();
}

template <typename Declaration, typename Tensors>
absl::Status ReadAll(const std::vector<Declaration>& declared,
                     absl::Span<const tilejit_tensor> given, Tensors& tensors) {
  for (size_t i = 0; i < given.size(); ++i) {
    TJ_RETURN_IF_ERROR(AppendTensor(declared[i].name, given[i], tensors));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<engine::Tensor> ReadTensor(absl::string_view name, const tilejit_tensor* given) {
  TJ_RETURN_IF_ERROR(CheckNotNull(name, given));
  std::vector<engine::Tensor> one;
  TJ_RETURN_IF_ERROR(AppendTensor(name, *given, one));
  return one[0];
}

tilejit_tensor_type WriteType(const engine::TensorType& type) {
  tilejit_tensor_type written = {CodeOf(type.dtype), static_cast<int32_t>(type.shape.size())};
  std::ranges::copy(type.shape, written.shape);
  return written;
}

void HostPool::RunLanes(int count, absl::FunctionRef<void(int)> lane) {
  const tilejit_job job = [](void* state, int32_t index) {
    (*static_cast<decltype(lane)*>(state))(index);
  };
  pool_.run(pool_.user, count, job, &lane);
}

absl::Status CallArguments::ReadTensors(const ir::Graph& graph,
                                        absl::Span<const tilejit_tensor> inputs,
                                        absl::Span<const tilejit_tensor> outputs) {
  TJ_RETURN_IF_ERROR(CheckArray("inputs", inputs.data(), inputs.size()));
  TJ_RETURN_IF_ERROR(CheckArray("outputs", outputs.data(), outputs.size()));
  TJ_RETURN_IF_ERROR(engine::CheckInputCount(graph, inputs.size()));
  if (!outputs.empty()) TJ_RETURN_IF_ERROR(engine::CheckOutputCount(graph, outputs.size()));
  TJ_RETURN_IF_ERROR(ReadAll(graph.inputs(), inputs, inputs_));
  return ReadAll(graph.outputs(), outputs, outputs_);
}

absl::Status CallArguments::ReadContext(const tilejit_context* given) {
  if (given == nullptr) return absl::OkStatus();
  TJ_ASSIGN_OR_RETURN(const tilejit_context context, ReadSized("tilejit_context", given));
  context_.stream = context.stream;
  if (context.communicator != nullptr) {
    TJ_ASSIGN_OR_RETURN(context_.communicator, ReadCommunicator(*context.communicator));
  }
  if (context.workspace_bytes > PTRDIFF_MAX ||
      (context.workspace_bytes > 0 && !context.workspace)) {
    return BadInput("the context has no workspace of ", context.workspace_bytes,
                    " bytes; set both `workspace` and `workspace_bytes`, or neither");
  }
  if (context.workspace != nullptr) {
    context_.workspace.emplace(static_cast<std::byte*>(context.workspace), context.workspace_bytes);
  }
  return context.pool ? ReadPool(context.pool) : absl::OkStatus();
}

absl::Status CallArguments::ReadPool(const tilejit_pool* given) {
  TJ_ASSIGN_OR_RETURN(const tilejit_pool pool, ReadSized("tilejit_pool", given));
  if (pool.threads < 1 || pool.threads > engine::kMaxThreads) {
    return BadInput("the pool has ", pool.threads, " threads; give 1 to ", engine::kMaxThreads);
  }
  context_.pool = &pool_.emplace(pool);
  return absl::OkStatus();
}

absl::Status CallArguments::CheckPoolCanRun() const {
  if (!pool_ || pool_->can_run()) return absl::OkStatus();
  return BadInput("the pool has no `run`; give it one, or pass no pool");
}

}  // namespace tilejit::c
