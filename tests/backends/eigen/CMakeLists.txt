tilejit_test(eigen SOURCES evaluate_test.cc LIBS tilejit_eigen tilejit_text)

add_test(NAME EigenKernels.ShareNoCode
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF}
          -DFOLDER=${PROJECT_BINARY_DIR}/backends/eigen -P ${CMAKE_CURRENT_SOURCE_DIR}/sealed.cmake)
