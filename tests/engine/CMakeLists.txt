add_library(allocation_watch OBJECT allocation_watch.cc)
target_include_directories(allocation_watch PRIVATE ${PROJECT_SOURCE_DIR})

find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)
tilejit_test(engine
  SOURCES
    caching_test.cc cpu_quota_test.cc fake_backend.cc fleet_test.cc hosts_test.cc observing_test.cc
    running_test.cc serving_test.cc targets_test.cc validation_test.cc warm_ranges_test.cc
    workspace_test.cc
  LIBS tilejit_engine tilejit_text tilejit_warm allocation_watch
       nlohmann_json::nlohmann_json TBB::tbb)

add_test(NAME BuildId.FollowsTheContentsOfTheSources
  COMMAND ${CMAKE_COMMAND} -DSCRIPT=${PROJECT_SOURCE_DIR}/engine/build_id.cmake
          -DWORK=${CMAKE_CURRENT_BINARY_DIR}/build_id
          -P ${CMAKE_CURRENT_SOURCE_DIR}/build_id_test.cmake)
