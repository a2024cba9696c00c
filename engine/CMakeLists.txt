find_package(TBB REQUIRED)

# A cached kernel is read only by a build of the same sources.
set(shaping_code ir/*.h ir/*.cc backends/*.h backends/*.cc engine/*.h engine/*.cc)
list(TRANSFORM shaping_code PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB_RECURSE hashed CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${shaping_code})
list(JOIN hashed "\n" hashed_lines)
set(hashed_list ${CMAKE_CURRENT_BINARY_DIR}/hashed_sources.txt)
file(CONFIGURE OUTPUT ${hashed_list} CONTENT "${hashed_lines}\n" @ONLY)
list(TRANSFORM hashed PREPEND ${PROJECT_SOURCE_DIR}/)
set(build_id ${CMAKE_CURRENT_BINARY_DIR}/build_id.cc)
add_custom_command(
  OUTPUT ${build_id}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DSOURCES=${hashed_list}
          -DOUTPUT=${build_id} -P ${CMAKE_CURRENT_SOURCE_DIR}/build_id.cmake
  DEPENDS build_id.cmake ${hashed_list} ${hashed}
  VERBATIM)

tilejit_layer(engine
  SOURCES
    background.cc bound_call.cc compiler.cc cpu_quota.cc dims.cc emit.cc engine.cc executable.cc
    fork_safety.cc function.cc bind.cc choose_code.cc execute.cc warm_up.cc lane_pool.cc layout.cc meters.cc operands.cc options.cc
    packing.cc phases.cc prometheus.cc variant_cache.cc targets.cc tensor.cc thread.cc thread_pool.cc
    trace.cc variants.cc warm_list.cc warm_ranges.cc workspace.cc
    device/device_calls.cc device/device_map.cc device/evidence.cc device/pending.cc device/queue.cc
    device/staging.cc
    ranks/collective.cc ranks/communicator.cc ranks/local_transport.cc ranks/move.cc ranks/terms.cc
    ${build_id}
  PUBLIC tilejit_backend tilejit_cache absl::inlined_vector
  PRIVATE
    tilejit_ascend tilejit_ascend_card tilejit_ascend_comm tilejit_cpu tilejit_eigen
    tilejit_memory_claim absl::leak_check absl::time TBB::tbb Threads::Threads)
target_include_directories(tilejit_engine SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
