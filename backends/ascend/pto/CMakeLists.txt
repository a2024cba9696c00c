tilejit_layer(ascend_pto
  SOURCES
    functions.cc ir_scalars.cc ir_types.cc ir_writer.cc operands.cc print_pto.cc print_pto_ir.cc
  PUBLIC tilejit_ascend_program
  PRIVATE tilejit_ascend_compile)
