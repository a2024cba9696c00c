# The page's parts become string literals.
foreach(part page.html page.css charts.js timeline.js page.js)
  string(MAKE_C_IDENTIFIER ${part} variable)
  file(READ ${part} ${variable})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${part})
endforeach()
configure_file(page_parts.h.in page_parts.h @ONLY)

tilejit_layer(explain
  SOURCES call.cc graph.cc measured.cc modelled.cc page.cc report.cc work.cc
  PUBLIC tilejit_ascend_compile tilejit_ascend_sim tilejit_engine
  PRIVATE tilejit_ascend tilejit_ascend_check tilejit_ascend_pto tilejit_cpu tilejit_files
          tilejit_text)
target_include_directories(tilejit_explain PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
