# Fails unless each build of the kernels in FOLDER shows its table and nothing else, so that the
# linker can neither lend its code to another object nor replace it.
file(GLOB objects ${FOLDER}/*_kernels.o)
if(NOT objects)
  message(FATAL_ERROR "${FOLDER} holds no kernels")
endif()
foreach(object IN LISTS objects)
  execute_process(COMMAND ${NM} --extern-only --defined-only ${object}
                  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  if(NOT symbols MATCHES "^[0-9a-f]+ V kTilejit[A-Za-z0-9]+Kernels\n$")
    message(FATAL_ERROR "${object} shows more than its table:\n${symbols}")
  endif()
  execute_process(COMMAND ${READELF} --section-groups ${object}
                  OUTPUT_VARIABLE groups COMMAND_ERROR_IS_FATAL ANY)
  if(groups MATCHES "COMDAT")
    message(FATAL_ERROR "${object} has sections that the linker may merge:\n${groups}")
  endif()
endforeach()
