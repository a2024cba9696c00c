tilejit_test(text SOURCES text/parse_test.cc LIBS tilejit_text)
tilejit_test(files SOURCES files/formats_test.cc files/tensor_store_test.cc LIBS tilejit_files)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/api/CMakeLists.txt)
  add_subdirectory(api)
endif()
