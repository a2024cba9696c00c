add_subdirectory(stand_in)

tilejit_test(card
  SOURCES capture_test.cc failures_test.cc fixture.cc launch_test.cc ranks_test.cc
  LIBS tilejit stand_in_cann stand_in_runtime)
target_compile_definitions(card_test PRIVATE TILEJIT_TOOL="$<TARGET_FILE:tilejit_tool>")
add_dependencies(card_test tilejit_tool)

tilejit_test(card_parts
  SOURCES parts_test.cc
  LIBS tilejit_ascend_card stand_in_cann stand_in_runtime)
