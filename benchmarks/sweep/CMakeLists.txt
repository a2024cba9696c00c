add_library(sweep_timer MODULE EXCLUDE_FROM_ALL timer.cc)
target_link_libraries(sweep_timer PRIVATE tilejit::tilejit)
