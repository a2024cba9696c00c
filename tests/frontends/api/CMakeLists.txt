tilejit_test(api SOURCES c_test.cc cpp_test.cc LIBS tilejit tilejit_ir allocation_watch)

add_test(NAME Library.ExportsItsHeaderAndNothingElse
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:tilejit>
          -DHEADER=${PROJECT_SOURCE_DIR}/frontends/c/include/tilejit/tilejit.h
          -P ${CMAKE_CURRENT_SOURCE_DIR}/exports_test.cmake)

add_test(NAME Library.ServesCAndCppProgramsOnceInstalled
  COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/installed
          -DGENERATOR=${CMAKE_GENERATOR} -DFLAGS=${CMAKE_CXX_FLAGS}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/install_test.cmake)
