tilejit_test(ascend_compiler
  SOURCES
    backend_test.cc divide_test.cc faults_test.cc harness.cc passes_test.cc routing_test.cc
    slice_test.cc tile_ir_test.cc
  LIBS
    tilejit_ascend tilejit_ascend_check tilejit_ascend_compile tilejit_ascend_pto
    tilejit_ascend_sim tilejit_conformance)
