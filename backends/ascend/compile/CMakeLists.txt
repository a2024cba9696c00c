tilejit_layer(ascend_compile
  SOURCES
    compile.cc cube.cc dead_code.cc dequantize.cc elementwise.cc emitter.cc epilogue.cc
    expansions.cc gather.cc hoist.cc in_place.cc legalize.cc live_ranges.cc matmul_loops.cc
    matmul_rewrites.cc matmul_tiles.cc merge.cc nans.cc place.cc plain_operands.cc recycle.cc
    rename.cc schedule.cc scope.cc spread.cc sync.cc transfer.cc unroll.cc vec.cc walk.cc
    weight_panels.cc wide_integers.cc
  PUBLIC tilejit_ascend_program absl::function_ref)
