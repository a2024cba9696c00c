tilejit_layer(ascend_compile
  SOURCES
    compile.cc cube.cc elementwise.cc emitter.cc epilogue.cc expansions.cc legalize.cc live_ranges.cc
    merge.cc nans.cc place.cc matmul_tiles.cc matmul_rewrites.cc dead_code.cc recycle.cc rename.cc schedule.cc scope.cc spread.cc sync.cc transfer.cc unroll.cc
    vec.cc walk.cc wide_integers.cc
  PUBLIC tilejit_ascend_program absl::function_ref)
