tilejit_test(ir
  SOURCES
    dim_test.cc graph_test.cc lowering_test.cc op_reference_test.cc row_order_test.cc
    specialize_test.cc tile_text_test.cc verify_test.cc
  LIBS tilejit_ir tilejit_text)
