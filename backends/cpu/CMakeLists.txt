# LLVM's package asks for major and minor version, and Debian keeps it off the default path.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
# Statically, and hidden by the version script: two visible LLVMs in one process abort.
llvm_map_components_to_libnames(llvm_libraries orcjit nativecodegen)

tilejit_layer(cpu
  SOURCES
    code_names.cc codegen.cc cpu_backend.cc emitter.cc frame.cc isa.cc loader.cc machine_code.cc microkernels.cc
    panels.cc products.cc residency.cc row_reader.cc scalar_ops.cc schedule.cc vector_math.cc
  PUBLIC tilejit_backend
  PRIVATE ${llvm_libraries})
target_include_directories(tilejit_cpu SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
