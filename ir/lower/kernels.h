#pragma once

#include <string>

#include "ir/lower/context.h"
#include "ir/lower/domain.h"
#include "ir/lower/fusion.h"

// The loop skeletons, besides that of matmul_kernel.h. Each adds the launches of one fusion group
// to the context.
namespace tilejit::ir {

// Scalar writes may reach memory as whole cache lines, so no two tasks write to the same one.
inline constexpr int64_t kIdsPerLine = Plan::kAlignment / sizeof(int32_t);

// Elementwise, row-wise, top-k, scan and stack groups.
void EmitRowKernel(LoweringContext& context, const FusionGroup& group, std::string name);
// A row-wise group whose domain has the form kColumns.
void EmitColumnKernel(LoweringContext& context, const FusionGroup& group, const Domain& domain,
                      std::string name);
void EmitAttentionKernel(LoweringContext& context, const FusionGroup& group,
                         const std::string& name);
void EmitDequantizeKernel(LoweringContext& context, const FusionGroup& group);
void EmitScatter(LoweringContext& context, NodeId scatter);
void EmitIdCheck(LoweringContext& context, NodeId check);
void EmitCountingSort(LoweringContext& context, NodeId group_by);

// The left operand of a matmul that has scales for it, as dense bytes of the weight's format.
Placement EmitEncoding(LoweringContext& context, NodeId matmul);

// The rows of a float node, which are `stride` apart, as tile::op::Store::quantized_for writes
// them.
BufferRef EmitQuantizedRows(LoweringContext& context, NodeId x, const Dim& stride,
                            const Quantization& how, int64_t pitch);

// A grouped matmul's tasks. Entry i is three i32s: the expert, the first row and the row count,
// which is 0 for a spare task. If `axis` has one group more than there are experts, that group is
// the rows of empty slots.
inline constexpr int kWorkEntrySize = 3;
BufferRef EmitWorkTable(LoweringContext& context, NodeId offsets, const GridAxis& axis);

}  // namespace tilejit::ir
