add_test(NAME Docs.TheTutorialWorksAsWritten
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/follow_page.sh ${PROJECT_SOURCE_DIR}/docs/tutorial.md
          ${PROJECT_BINARY_DIR})
add_test(NAME Docs.TheDemoRuns
  COMMAND ${PROJECT_SOURCE_DIR}/examples/demo.sh $<TARGET_FILE:tilejit_tool>)
if(TARGET ggml_moe)
  add_test(NAME Docs.TheGgmlExampleRuns COMMAND ggml_moe)
  set_tests_properties(Docs.TheGgmlExampleRuns PROPERTIES PASS_REGULAR_EXPRESSION "^y = 0\\.73\n$"
    ENVIRONMENT TILEJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endif()

# readme_test.cc includes the README's graph and C++. The Python tests run its Python.
set(readme_path ${PROJECT_SOURCE_DIR}/README.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${readme_path})
file(READ ${readme_path} readme)
string(REGEX MATCH "```\n(dynamic[^`]*)```" found "${readme}")
file(CONFIGURE OUTPUT readme_graph.inc CONTENT "R\"(@CMAKE_MATCH_1@)\"\n" @ONLY)
string(REGEX MATCH "```cpp\n([^`]*)```" found "${readme}")
file(CONFIGURE OUTPUT readme_call.inc CONTENT "@CMAKE_MATCH_1@" @ONLY)

tilejit_test(docs SOURCES links_test.cc readme_test.cc LIBS tilejit)
target_include_directories(docs_test SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
