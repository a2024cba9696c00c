link_libraries(tilejit::tilejit)

add_executable(moe_layer moe_layer.cc)
add_executable(moe_layer_c moe_layer.c)
add_executable(server server.cc)
target_link_libraries(server PRIVATE Threads::Threads)
