# tilejit_layer(<name> SOURCES <file>... [HEADERS <file>...] [PUBLIC <lib>...] [PRIVATE <lib>...])
#
# Defines the static library tilejit_<name> for the current folder. Includes are written from the
# project's root, but the root is on no include path: a layer sees its own folder and those of the
# layers that it links, so an include that points the wrong way fails to build. With HEADERS the
# layer shows those files alone, not its whole folder.
function(tilejit_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;HEADERS;PUBLIC;PRIVATE")
  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  set(shown ${CMAKE_CURRENT_SOURCE_DIR})
  if(arg_HEADERS)
    list(TRANSFORM arg_HEADERS PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE shown)
  endif()
  foreach(path IN LISTS shown)
    file(RELATIVE_PATH from_root ${PROJECT_SOURCE_DIR} ${path})
    get_filename_component(parent ${view}/${from_root} DIRECTORY)
    file(MAKE_DIRECTORY ${parent})
    file(CREATE_LINK ${path} ${view}/${from_root} SYMBOLIC)
  endforeach()

  if(arg_SOURCES)
    add_library(tilejit_${name} STATIC ${arg_SOURCES})
    target_include_directories(tilejit_${name} PUBLIC ${view})
    target_link_libraries(tilejit_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  else()
    add_library(tilejit_${name} INTERFACE)
    target_include_directories(tilejit_${name} INTERFACE ${view})
    target_link_libraries(tilejit_${name} INTERFACE ${arg_PUBLIC})
  endif()
endfunction()
