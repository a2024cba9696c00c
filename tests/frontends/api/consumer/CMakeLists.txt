# A project that knows tilejit only from outside, and compiles its headers strictly. The examples'
# sources are copied beside this file.
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)

if(TILEJIT_URL)
  include(FetchContent)
  FetchContent_Declare(tilejit GIT_REPOSITORY ${TILEJIT_URL} GIT_TAG ${TILEJIT_COMMIT})
  FetchContent_MakeAvailable(tilejit)
else()
  find_package(tilejit 0.1 REQUIRED)
endif()
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Wconversion -Werror)
link_libraries(tilejit::tilejit)

add_executable(from_c moe_layer.c)
target_compile_options(from_c PRIVATE -std=c99 -pedantic)

add_executable(from_cpp moe_layer.cc)
target_compile_options(from_cpp PRIVATE -std=c++17 -fno-exceptions -fno-rtti)
