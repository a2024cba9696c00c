find_package(ggml REQUIRED)
add_executable(ggml_op_benchmark EXCLUDE_FROM_ALL ggml_op.cc)
target_link_libraries(ggml_op_benchmark PRIVATE tilejit::tilejit ggml::ggml)
