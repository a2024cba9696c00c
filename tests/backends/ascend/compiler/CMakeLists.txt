# Unlike the tests' bodies, this loops over billions of lanes, so it is optimized.
add_library(tilejit_ascend_quotients STATIC quotients.cc)
target_compile_options(tilejit_ascend_quotients PRIVATE -O3 -fno-trapping-math)
target_include_directories(tilejit_ascend_quotients PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tilejit_ascend_quotients PUBLIC tilejit_ascend_compile)

tilejit_test(ascend_compiler
  SOURCES
    backend_test.cc divide_test.cc faults_test.cc harness.cc mx_test.cc passes_test.cc
    routing_test.cc rows_test.cc schedules_test.cc slice_test.cc tile_ir_test.cc weights_test.cc
  LIBS
    tilejit_ascend tilejit_ascend_check tilejit_ascend_compile tilejit_ascend_pto
    tilejit_ascend_quotients tilejit_ascend_sim tilejit_conformance)
