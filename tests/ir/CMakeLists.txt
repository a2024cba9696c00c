tilejit_test(ir
  SOURCES
    dim_test.cc formats_test.cc graph_test.cc lowering_test.cc row_order_test.cc
    specialize_test.cc tile_text_test.cc verify_test.cc
  LIBS tilejit_ir tilejit_text)
add_test(NAME GeneratedLists.AreCurrent COMMAND tilejit_generate ${PROJECT_SOURCE_DIR} --check)
