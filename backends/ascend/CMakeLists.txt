add_subdirectory(program)
add_subdirectory(check)
add_subdirectory(sim)
