# LLVM's package asks for major and minor version, and Debian keeps it off the default path.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
# Statically, and hidden by the version script: two visible LLVMs in one process abort.
llvm_map_components_to_libnames(llvm_libraries orcjit nativecodegen)

tilejit_layer(cpu
  SOURCES
    cpu_backend.cc isa.cc multiplies.cc
    schedule/cost_model.cc schedule/sole_kernel.cc schedule/target.cc schedule/tuner.cc
    emit/codegen.cc emit/emitter.cc emit/frame.cc emit/lookup.cc emit/scalar_ops.cc
    emit/transpose.cc
    rows/loop_nest.cc rows/residency.cc rows/row_reader.cc rows/scan.cc
    rows/argsort.cc rows/strided_load.cc rows/transposed_tiles.cc
    matmul/axpy.cc matmul/bias.cc matmul/columns.cc matmul/dots.cc matmul/fetch.cc
    matmul/group_sums.cc matmul/instructions.cc matmul/left_rows.cc matmul/matmul.cc
    matmul/microkernel.cc matmul/pack.cc matmul/pairs.cc matmul/panels.cc matmul/scheme.cc
    weights/column_decoder.cc weights/field_reader.cc weights/pair_decoder.cc
    weights/row_decoder.cc weights/staged_factors.cc weights/weights.cc
    jit/code_names.cc jit/loader.cc jit/machine_code.cc
  PUBLIC tilejit_backend
  PRIVATE tilejit_memory_claim ${llvm_libraries})
target_include_directories(tilejit_cpu SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
