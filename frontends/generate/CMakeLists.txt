add_executable(tilejit_generate main.cc op_lists.cc type_lists.cc)
target_include_directories(tilejit_generate PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(tilejit_generate PRIVATE -O0)
target_link_libraries(tilejit_generate PRIVATE tilejit_ir)
