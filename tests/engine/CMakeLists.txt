add_library(allocation_watch OBJECT allocation_watch.cc)
target_include_directories(allocation_watch PRIVATE ${PROJECT_SOURCE_DIR})

tilejit_test(engine
  SOURCES caching_test.cc fake_backend.cc running_test.cc targets_test.cc validation_test.cc
  LIBS tilejit_engine tilejit_text allocation_watch)

add_test(NAME BuildId.FollowsTheContentsOfTheSources
  COMMAND ${CMAKE_COMMAND} -DSCRIPT=${PROJECT_SOURCE_DIR}/engine/build_id.cmake
          -DWORK=${CMAKE_CURRENT_BINARY_DIR}/build_id
          -P ${CMAKE_CURRENT_SOURCE_DIR}/build_id_test.cmake)
