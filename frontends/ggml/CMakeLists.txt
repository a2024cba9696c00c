# The host brings ggml: only a program that includes this header needs it.
target_sources(tilejit INTERFACE FILE_SET ggml_headers TYPE HEADERS BASE_DIRS include FILES
  include/tilejit/ggml.hpp)

if(TILEJIT_GGML_SOURCE)
  add_subdirectory(backend)
endif()
