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
    engine.cc function.cc options.cc targets.cc tensor.cc
    call/bind.cc call/bound_call.cc call/checkpoint_layouts.cc call/dims.cc call/layout.cc
    call/operands.cc call/packing.cc
    compile/background.cc compile/choose_code.cc compile/compiler.cc compile/emit.cc
    compile/variant_cache.cc compile/variants.cc
    exec/executable.cc exec/execute.cc exec/phases.cc exec/launch_group.cc exec/workspace.cc
    warm/warm_list.cc warm/warm_ranges.cc warm/warm_up.cc
    observe/meters.cc observe/prometheus.cc observe/trace.cc
    threads/cpu_quota.cc threads/fork_safety.cc threads/lane_pool.cc threads/thread.cc
    threads/thread_pool.cc
    device/device_calls.cc device/device_map.cc device/evidence.cc device/pending.cc device/queue.cc
    device/staging.cc
    ranks/collective.cc ranks/communicator.cc ranks/local_transport.cc ranks/move.cc ranks/terms.cc
    ${build_id}
  PUBLIC tilejit_backend tilejit_cache absl::inlined_vector
  PRIVATE
    tilejit_ascend tilejit_ascend_card tilejit_ascend_comm tilejit_cpu tilejit_eigen
    tilejit_memory_claim absl::leak_check absl::time TBB::tbb Threads::Threads)
target_include_directories(tilejit_engine SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
