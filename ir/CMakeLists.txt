tilejit_layer(ir
  SOURCES
    types/dim.cc types/dtype.cc plan/plan.cc math/scalar_op.cc support/suggest.cc formats/weight_format.cc
    graph/builder.cc graph/expr.cc graph/graph.cc graph/microscaling.cc graph/packed_weights.cc
    graph/primitives.cc graph/print.cc graph/ranks.cc graph/specialize.cc graph/view.cc
    ops/activations.cc ops/bind.cc ops/elementwise.cc ops/expansion.cc ops/experts.cc ops/ids.cc
    ops/op_table.cc ops/matmul.cc ops/ranks.cc ops/row_order.cc ops/rows.cc ops/views.cc
    tile/parse.cc tile/pitch.cc tile/print.cc tile/ranges.cc tile/scanner.cc tile/structure.cc
    tile/builder.cc tile/tile_ir.cc tile/verify.cc
    lower/context.cc lower/decode_kernel.cc lower/domain.cc lower/encode_kernel.cc
    lower/evaluator.cc lower/fusion.cc lower/id_kernels.cc
    lower/lower.cc lower/plain_operands.cc lower/matmul_kernel.cc lower/row_kernel.cc lower/slots.cc
  PUBLIC absl::flat_hash_map absl::function_ref absl::hash absl::span absl::status absl::statusor absl::str_format absl::strings)
