add_subdirectory(qemu)

# Unlike the tests' bodies, the reference and the harness loop over elements, so they are optimized.
add_library(tilejit_conformance STATIC
  harness/compare.cc harness/data.cc harness/keep_pto_ir.cc harness/memory.cc harness/packing.cc
  harness/random_graph.cc harness/subject.cc
  reference/array.cc reference/attention.cc reference/blocks.cc reference/elementwise.cc reference/experts.cc
  reference/grids.cc reference/interpret.cc reference/matmul.cc reference/number.cc
  reference/positions.cc
  reference/quantized.cc reference/rows.cc reference/small_floats.cc reference/views.cc)
target_include_directories(tilejit_conformance PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tilejit_conformance
  PUBLIC tilejit_engine tilejit_text tilejit_qemu PRIVATE tilejit_ascend_pto)

tilejit_test(conformance
  SOURCES
    attention_cases.cc attention_test.cc elementwise_cases.cc expert_cases.cc matmul_cases.cc row_cases.cc view_cases.cc
    faults_test.cc format_shapes_test.cc formats_test.cc graphs_test.cc harness_test.cc ops_test.cc
    in_place_test.cc long_rows_test.cc packing_test.cc ranks_test.cc tile_ir_test.cc
  LIBS tilejit_ascend tilejit_ascend_compile tilejit_conformance)
