tilejit_layer(backend HEADERS backend.h device.h peers.h task_pool.h PUBLIC tilejit_ir absl::function_ref)
tilejit_layer(memory_claim SOURCES memory_claim.cc HEADERS memory_claim.h)

add_subdirectory(ascend)
add_subdirectory(cpu)
add_subdirectory(eigen)
