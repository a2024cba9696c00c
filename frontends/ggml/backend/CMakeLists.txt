get_filename_component(ggml_source ${TILEJIT_GGML_SOURCE} ABSOLUTE BASE_DIR ${PROJECT_SOURCE_DIR})
if(EXISTS ${ggml_source}/ggml/src/ggml-backend-impl.h)
  set(ggml_source ${ggml_source}/ggml)
elseif(NOT EXISTS ${ggml_source}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "There is no ggml in ${ggml_source}. "
                      "Set TILEJIT_GGML_SOURCE to a checkout of llama.cpp or of ggml.")
endif()

# The version and the commit that ggml's own build of this checkout reports.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml_source}/CMakeLists.txt)
file(STRINGS ${ggml_source}/CMakeLists.txt ggml_release
  REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" ggml_release "${ggml_release}")
list(JOIN ggml_release . ggml_release)
execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${ggml_source}
  OUTPUT_VARIABLE ggml_commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT ggml_commit)
  set(ggml_commit unknown)
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)
tilejit_layer(ggml_backend_headers PUBLIC tilejit)

# It links no ggml: the symbols come from the host, so a process never holds two.
add_library(ggml-tilejit MODULE
  claims.cc functions.cc planner.cc plugin.cc runner.cc settings.cc sizes.cc stages.cc translator.cc
  weights.cc rules/attention.cc rules/copies.cc rules/elementwise.cc rules/experts.cc
  rules/matmul.cc rules/rows.cc rules/rules.cc)
target_include_directories(ggml-tilejit SYSTEM PRIVATE ${ggml_source}/include ${ggml_source}/src)
target_compile_definitions(ggml-tilejit PRIVATE
  TILEJIT_GGML_VERSION="${ggml_release}" TILEJIT_GGML_COMMIT="${ggml_commit}")
target_link_libraries(ggml-tilejit PRIVATE tilejit_ggml_backend_headers OpenMP::OpenMP_CXX)
target_link_options(ggml-tilejit PRIVATE LINKER:-z,nodelete)
