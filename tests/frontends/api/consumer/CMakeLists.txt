# A project that knows tilejit only as installed, and compiles its headers strictly.
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)

find_package(tilejit 0.1 REQUIRED)
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Wconversion -Werror)
link_libraries(tilejit::tilejit)

add_executable(row_sums row_sums.c)
target_compile_options(row_sums PRIVATE -std=c99 -pedantic)

add_executable(moe_layer ../../../../examples/moe_layer.cc)
target_compile_options(moe_layer PRIVATE -std=c++17 -fno-exceptions -fno-rtti)
