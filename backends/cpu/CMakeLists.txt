# LLVM's package asks for major and minor version, and Debian keeps it off the default path.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
# Statically, and hidden by the version script: two visible LLVMs in one process abort.
llvm_map_components_to_libnames(llvm_libraries orcjit nativecodegen)

tilejit_layer(cpu
  SOURCES
    jit/code_names.cc emit/codegen.cc schedule/cost_model.cc cpu_backend.cc emit/emitter.cc emit/frame.cc isa.cc jit/loader.cc
    jit/machine_code.cc rows/loop_nest.cc rows/residency.cc rows/row_reader.cc emit/scalar_ops.cc schedule/target.cc schedule/sole_kernel.cc
    schedule/tuner.cc emit/vector_math.cc
    matmul/bias.cc matmul/decode.cc matmul/dots.cc matmul/fetch.cc matmul/instructions.cc
    matmul/left_rows.cc matmul/microkernel.cc matmul/pack.cc matmul/panels.cc
    matmul/matmul.cc matmul/scheme.cc matmul/transpose.cc
  PUBLIC tilejit_backend
  PRIVATE tilejit_memory_claim ${llvm_libraries})
target_include_directories(tilejit_cpu SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
