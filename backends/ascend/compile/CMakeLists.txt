tilejit_layer(ascend_compile
  SOURCES
    compile.cc cube.cc elementwise.cc emitter.cc expansions.cc legalize.cc place.cc products.cc
    prune.cc schedule.cc scope.cc spread.cc sync.cc transfer.cc vec.cc walk.cc wide_integers.cc
  PUBLIC tilejit_ascend_program absl::function_ref)
