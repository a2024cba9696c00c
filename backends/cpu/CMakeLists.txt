# LLVM's package asks for major and minor version, and Debian keeps it off the default path.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
# Statically, and hidden by the version script: two visible LLVMs in one process abort.
llvm_map_components_to_libnames(llvm_libraries orcjit nativecodegen)

tilejit_layer(cpu
  SOURCES
    code_names.cc codegen.cc cost_model.cc cpu_backend.cc emitter.cc frame.cc isa.cc loader.cc
    machine_code.cc passes.cc residency.cc row_reader.cc scalar_ops.cc schedule.cc sole_kernel.cc
    tuner.cc vector_math.cc
    product/bias.cc product/decode.cc product/dots.cc product/fetch.cc product/instructions.cc
    product/left_rows.cc product/microkernel.cc product/pack.cc product/panels.cc
    product/products.cc product/scheme.cc product/transpose.cc
  PUBLIC tilejit_backend
  PRIVATE tilejit_memory_claim ${llvm_libraries})
target_include_directories(tilejit_cpu SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
