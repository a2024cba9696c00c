find_package(GTest REQUIRED)
include(GoogleTest)

# tilejit_test(<name> SOURCES <file>... LIBS <lib>...) defines and registers <name>_test.
function(tilejit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBS")
  add_executable(${name}_test ${arg_SOURCES})
  # Test bodies take longer to optimize than to run.
  target_compile_options(${name}_test PRIVATE -O0)
  target_compile_definitions(${name}_test PRIVATE TILEJIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name}_test PRIVATE ${arg_LIBS} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name}_test NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 600)
endfunction()

add_subdirectory(support)
add_subdirectory(ir)
add_subdirectory(backends/cpu)
add_subdirectory(backends/eigen)
add_subdirectory(backends/ascend)
add_subdirectory(cache)
add_subdirectory(engine)
add_subdirectory(frontends)
add_subdirectory(conformance)
