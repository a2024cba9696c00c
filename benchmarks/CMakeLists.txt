add_executable(tilejit_bench experts.cc fma_peak.cc linear.cc main.cc workload.cc)
target_compile_definitions(tilejit_bench PRIVATE TILEJIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_include_directories(tilejit_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tilejit_bench PRIVATE tilejit_cli)
