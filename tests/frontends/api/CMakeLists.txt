tilejit_test(api SOURCES c_test.cc cpp_test.cc packing_test.cc ranks_test.cc serving_test.cc
  LIBS tilejit tilejit_ir allocation_watch)
tilejit_test(warm_call SOURCES warm_call_test.cc LIBS tilejit ${CMAKE_DL_LIBS})
tilejit_test(shortage SOURCES shortage_test.cc LIBS tilejit ${CMAKE_DL_LIBS})

add_executable(soak soak.cc)
target_link_libraries(soak PRIVATE tilejit Threads::Threads)
add_test(NAME Library.SurvivesAShortSoak COMMAND soak 12000 100)

find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
add_executable(llvm_host llvm_host.cc)
target_include_directories(llvm_host SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(llvm_host PRIVATE LLVM tilejit ${CMAKE_DL_LIBS})
add_test(NAME Library.WorksInAHostThatHasItsOwnLlvm COMMAND llvm_host)

find_program(GDB gdb)
if(GDB)
  add_test(NAME Library.NamesItsKernelsInGdb
    COMMAND ${GDB} -batch -nx -iex "set debuginfod enabled off" -ex "set breakpoint pending on"
            -ex "break mul_0" -ex run -ex backtrace $<TARGET_FILE:llvm_host>)
  set_tests_properties(Library.NamesItsKernelsInGdb PROPERTIES
    PASS_REGULAR_EXPRESSION "#0 [^\n]* mul_0 .* tilejit_function_call "
    SKIP_REGULAR_EXPRESSION "ptrace: Operation not permitted")
endif()

add_test(NAME Library.ExportsItsHeaderAndNothingElse
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:tilejit>
          -DHEADER=${PROJECT_SOURCE_DIR}/frontends/c/include/tilejit/tilejit.h
          -P ${CMAKE_CURRENT_SOURCE_DIR}/exports_test.cmake)

add_test(NAME Library.ServesCAndCppProgramsFromItsDebianPackage
  COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DGENERATOR=${CMAKE_GENERATOR}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/consumer_test.cmake)

add_test(NAME Example.ServerCompilesNothingWhileItServes COMMAND server)
set_tests_properties(Example.ServerCompilesNothingWhileItServes PROPERTIES
  ENVIRONMENT TILEJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/server_cache
  PASS_REGULAR_EXPRESSION "Served [0-9]+ tokens.*tilejit_misses_total{graph=\"moe\"} 0\n")
