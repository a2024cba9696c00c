tilejit_test(text SOURCES text/parse_test.cc LIBS tilejit_text)
tilejit_test(files
  SOURCES files/formats_test.cc files/gguf_test.cc files/tensor_store_test.cc
  LIBS tilejit_files)

tilejit_test(cli
  SOURCES
    cli/cache_test.cc cli/card_test.cc
    cli/quantized_test.cc cli/commands_test.cc cli/examples_test.cc
    cli/explain_test.cc cli/graph_test.cc cli/limits_test.cc cli/outputs_test.cc cli/ranks_test.cc
    cli/run_test.cc cli/tool_test.cc cli/users_files_test.cc
  LIBS tilejit_cli stand_in_cann)
target_compile_definitions(cli_test PRIVATE TILEJIT_TOOL="$<TARGET_FILE:tilejit_tool>")
add_dependencies(cli_test tilejit_tool)

if(TILEJIT_BUILD_GGML)
  find_package(ggml REQUIRED)
  tilejit_test(ggml SOURCES ggml/op_test.cc ggml/quantized_cache_test.cc LIBS tilejit ggml::ggml)
endif()
if(TILEJIT_BUILD_GGML AND TARGET ggml-tilejit)
  tilejit_test(ggml_backend
    SOURCES ggml/hosting_test.cc ggml/translation_test.cc LIBS tilejit ggml::ggml)
  target_include_directories(ggml_backend_test SYSTEM PRIVATE
    $<TARGET_PROPERTY:ggml-tilejit,INCLUDE_DIRECTORIES>)
  target_compile_definitions(ggml_backend_test PRIVATE
    TILEJIT_PLUG_IN="$<TARGET_FILE:ggml-tilejit>")
  set_target_properties(ggml_backend_test PROPERTIES ENABLE_EXPORTS ON)
  add_dependencies(ggml_backend_test ggml-tilejit)
endif()

add_subdirectory(api)
add_subdirectory(mpi)
