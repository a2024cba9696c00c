tilejit_layer(ir
  SOURCES
    support/scanner.cc support/suggest.cc
    types/dim.cc types/dtype.cc
    math/functions.cc math/program.cc math/scalar_op.cc
    formats/codebooks.cc formats/fields.cc formats/number.cc formats/packing.cc
    formats/weight_format.cc formats/weight_formats.cc
    graph/builder.cc graph/expr.cc graph/graph.cc graph/microscaling.cc graph/packed_weights.cc
    graph/primitives.cc graph/print.cc graph/ranks.cc graph/specialize.cc graph/view.cc
    ops/activations.cc ops/attention.cc ops/bind.cc ops/elementwise.cc ops/expansion.cc ops/experts.cc ops/ids.cc
    ops/matmul.cc ops/op_table.cc ops/quantized.cc ops/ranks.cc ops/row_order.cc ops/rows.cc
    ops/positions.cc ops/views.cc
    graph/aliases.cc graph/block_encoder.cc ops/scatter.cc lower/in_place.cc lower/scatter_kernel.cc
    tile/builder.cc tile/parse.cc tile/pitch.cc tile/print.cc tile/ranges.cc
    tile/structure.cc tile/tile_ir.cc tile/verify.cc
    plan/plan.cc
    lower/attention.cc lower/attention_kernel.cc
    lower/context.cc lower/dequantize_kernel.cc lower/domain.cc lower/encode_kernel.cc
    lower/evaluator.cc lower/fusion.cc lower/group_kernels.cc lower/id_checks.cc
    lower/lower.cc lower/matmul_kernel.cc
    lower/independence.cc lower/row_kernel.cc lower/slots.cc lower/sort_kernels.cc
    lower/column_kernel.cc
  PUBLIC
    absl::flat_hash_map absl::function_ref absl::hash absl::span absl::status absl::statusor
    absl::str_format absl::strings)
