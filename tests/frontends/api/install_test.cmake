macro(run)
  execute_process(COMMAND ${ARGV} OUTPUT_VARIABLE output ECHO_OUTPUT_VARIABLE
                  COMMAND_ERROR_IS_FATAL ANY)
endmacro()

function(expect_output program pattern)
  run(${WORK}/build/${program})
  if(NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "${program} did not print: ${pattern}")
  endif()
endfunction()

file(REMOVE_RECURSE ${WORK})
foreach(component library development)
  run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/staging --component ${component})
endforeach()
# The package must not remember where it was put.
file(RENAME ${WORK}/staging ${WORK}/prefix)

# FLAGS carries any sanitizer that the library was built with.
run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B ${WORK}/build -G ${GENERATOR}
    -DCMAKE_PREFIX_PATH=${WORK}/prefix "-DCMAKE_EXE_LINKER_FLAGS=${FLAGS}")
run(${CMAKE_COMMAND} --build ${WORK}/build)

set(ENV{TILEJIT_CACHE_DIR} ${WORK}/cache)
expect_output(row_sums "^6 15\n$")
# The example's weights make each output silu(1) = 1 / (1 + 1/e). Its batches share a size class.
expect_output(moe_layer "100 tokens: y = 0.7311, 1 compiled, 0 from disk")
expect_output(moe_layer "100 tokens: y = 0.7311, 0 compiled, 1 from disk")
