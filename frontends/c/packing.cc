// The functions that put weights in the order that kernels read.

#include "engine/call/packing.h"

#include "engine/call/checkpoint_layouts.h"
#include "frontends/c/boundary.h"
#include "frontends/c/call_arguments.h"
#include "frontends/c/handles.h"

tilejit_status tilejit_tensor_repack(const tilejit_tensor* from, const tilejit_tensor* to) {
  return tilejit::c::Report([&] {
    TJ_ASSIGN_OR_RETURN(const auto source, tilejit::c::ReadTensor("from", from));
    TJ_ASSIGN_OR_RETURN(const auto target, tilejit::c::ReadTensor("to", to));
    return tilejit::engine::Repack(source, target);
  });
}

tilejit_status tilejit_function_packing(tilejit_function* function, const tilejit_tensor* inputs,
                                        size_t input_count, uint64_t* flags) {
  return tilejit::c::Report([&] {
    TJ_RETURN_IF_ERROR(tilejit::c::CheckNotNull("function", function));
    TJ_RETURN_IF_ERROR(tilejit::c::CheckArray("flags", flags, input_count));
    tilejit::c::CallArguments call;
    TJ_RETURN_IF_ERROR(call.ReadTensors(function->impl->graph(), {inputs, input_count}, {}));
    TJ_ASSIGN_OR_RETURN(const auto packings, function->impl->Packings(call.inputs()));
    for (const auto [rows, depth] : packings) *flags++ = TILEJIT_TENSOR_PACKED(rows, depth);
    return absl::OkStatus();
  });
}

tilejit_status tilejit_checkpoint_type(const char* layout, const tilejit_tensor* from,
                                       tilejit_tensor_type* type) {
  return tilejit::c::Report([&] {
    TJ_RETURN_IF_ERROR(tilejit::c::CheckNotNull("layout", layout));
    TJ_RETURN_IF_ERROR(tilejit::c::CheckNotNull("type", type));
    TJ_ASSIGN_OR_RETURN(const auto* known, tilejit::engine::FindCheckpointLayout(layout));
    TJ_ASSIGN_OR_RETURN(const auto source, tilejit::c::ReadTensor("from", from));
    TJ_ASSIGN_OR_RETURN(const auto converted, ConvertedType(*known, {source.dtype, source.shape}));
    *type = tilejit::c::WriteType(converted);
    return absl::OkStatus();
  });
}

tilejit_status tilejit_checkpoint_convert(const char* layout, const tilejit_tensor* from,
                                          const tilejit_tensor* order, const tilejit_tensor* to) {
  return tilejit::c::Report([&] {
    TJ_RETURN_IF_ERROR(tilejit::c::CheckNotNull("layout", layout));
    TJ_ASSIGN_OR_RETURN(const auto* known, tilejit::engine::FindCheckpointLayout(layout));
    TJ_ASSIGN_OR_RETURN(const auto source, tilejit::c::ReadTensor("from", from));
    TJ_ASSIGN_OR_RETURN(const auto target, tilejit::c::ReadTensor("to", to));
    if (order == nullptr) return ConvertFromCheckpoint(*known, source, nullptr, target);
    TJ_ASSIGN_OR_RETURN(const auto columns, tilejit::c::ReadTensor("order", order));
    return ConvertFromCheckpoint(*known, source, &columns, target);
  });
}
