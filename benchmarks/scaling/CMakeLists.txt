find_package(nlohmann_json REQUIRED)

# The C interface shows a pool only its lanes, not their tasks, so this links the engine itself.
add_executable(scaling_benchmark EXCLUDE_FROM_ALL block.cc handover.cc main.cc record.cc replay.cc)
target_include_directories(scaling_benchmark PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(scaling_benchmark PRIVATE
  tilejit_cli tilejit_text nlohmann_json::nlohmann_json Threads::Threads)
