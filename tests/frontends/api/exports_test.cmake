execute_process(COMMAND ${NM} --dynamic --defined-only --format=just-symbols ${LIBRARY}
                OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" exported "${table}")

file(READ ${HEADER} header)
string(REGEX MATCHALL "tilejit_[a-z_]+\\(" declared "${header}")
string(REPLACE "(" "" declared "${declared}")

list(SORT exported)
list(SORT declared)
if(NOT exported STREQUAL declared)
  message(FATAL_ERROR "exported: ${exported}\ndeclared: ${declared}")
endif()
