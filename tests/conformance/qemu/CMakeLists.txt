find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
llvm_map_components_to_libnames(arm_generator aarch64codegen)
find_program(TILEJIT_QEMU qemu-aarch64)
find_program(TILEJIT_LLD ld.lld HINTS ${LLVM_TOOLS_BINARY_DIR})

set(runner ${CMAKE_CURRENT_BINARY_DIR}/runner.o)
add_custom_command(OUTPUT ${runner} DEPENDS runner.s
  COMMAND ${LLVM_TOOLS_BINARY_DIR}/llvm-mc -triple=aarch64-linux-gnu -filetype=obj
          ${CMAKE_CURRENT_SOURCE_DIR}/runner.s -o ${runner})
add_custom_target(arm_runner DEPENDS ${runner})

add_library(tilejit_qemu STATIC qemu_backend.cc)
add_dependencies(tilejit_qemu arm_runner)
target_include_directories(tilejit_qemu PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(tilejit_qemu SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tilejit_qemu PUBLIC tilejit_cpu PRIVATE ${arm_generator} GTest::gtest)
target_compile_definitions(tilejit_qemu PRIVATE
  TILEJIT_QEMU="${TILEJIT_QEMU}" TILEJIT_LLD="${TILEJIT_LLD}" TILEJIT_ARM_RUNNER="${runner}")
if(TILEJIT_QEMU AND TILEJIT_LLD)
  target_compile_definitions(tilejit_qemu INTERFACE TILEJIT_HAS_QEMU)
else()
  message(STATUS "Without qemu-aarch64 and ld.lld, the tests of the Arm code are skipped")
endif()
