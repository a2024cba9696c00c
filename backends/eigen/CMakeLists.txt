find_package(Eigen3 3.4 REQUIRED NO_MODULE)

tilejit_layer(eigen
  SOURCES
    decode_plan.cc elementwise.cc evaluate.cc indexing.cc machine.cc matmul.cc programs.cc
    quantized_weights.cc tensor.cc
  PUBLIC tilejit_backend
  PRIVATE absl::inlined_vector)

# Builds kernels/ with the given flags into one object, whose only global symbol is `table`.
#
# The linker keeps one copy of each inline function and template, so an AVX2 copy of Eigen's or the
# standard library's code could otherwise be called on a processor without AVX2, by us or by the
# host. Dropping the COMDAT groups and making every other symbol local rules that out.
function(tilejit_eigen_kernels isa table)
  set(objects tilejit_eigen_${isa})
  add_library(${objects} OBJECT
    kernels/arithmetic.cc kernels/convert.cc kernels/dequantize.cc kernels/functions.cc
    kernels/multiply.cc kernels/quantize.cc kernels/table.cc)
  target_include_directories(${objects} PRIVATE
    $<TARGET_PROPERTY:tilejit_eigen,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(${objects} PRIVATE Eigen3::Eigen)
  target_compile_definitions(${objects} PRIVATE
    TILEJIT_KERNEL_TABLE=${table} EIGEN_DONT_PARALLELIZE EIGEN_MPL2_ONLY)
  # The two math flags change no value: they only give up errno and the exception flags.
  target_compile_options(${objects} PRIVATE
    -O3 -fwrapv -fopenmp-simd -fno-math-errno -fno-trapping-math -fno-lto ${ARGN})
  # Clang's address sanitizer would otherwise register all of a program's globals under one flag. A
  # local copy of that flag registers them twice, and the program aborts as it starts.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    target_compile_options(${objects} PRIVATE
      -fno-sanitize-address-globals-dead-stripping -Wno-unused-command-line-argument)
  endif()

  set(sealed ${CMAKE_CURRENT_BINARY_DIR}/${isa}_kernels.o)
  add_custom_command(OUTPUT ${sealed} BYPRODUCTS ${sealed}.symbols
    COMMAND ${CMAKE_LINKER} -r -o ${sealed} $<TARGET_OBJECTS:${objects}>
    # Inline variables and static locals are "unique" symbols, which have to turn weak first.
    COMMAND ${CMAKE_NM} --defined-only --extern-only -j ${sealed} > ${sealed}.symbols
    COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --weaken-symbols=${sealed}.symbols ${sealed}
    COMMAND ${CMAKE_OBJCOPY} --keep-global-symbol=${table} ${sealed}
    DEPENDS ${objects} $<TARGET_OBJECTS:${objects}>
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(tilejit_eigen PRIVATE ${sealed})
endfunction()

tilejit_eigen_kernels(baseline kTilejitBaselineKernels)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  tilejit_eigen_kernels(avx2 kTilejitAvx2Kernels -mavx2 -mfma -mf16c)
endif()
