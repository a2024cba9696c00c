include(GNUInstallDirs)
find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

add_subdirectory(doctor)
add_subdirectory(explain)

tilejit_layer(cli
  SOURCES
    bench.cc bus_error.cc cache.cc cache_diff.cc check.cc compare.cc compile.cc device_tensors.cc
    distributions.cc doctor.cc elements.cc explain.cc graph.cc host_tensors.cc inputs.cc outputs.cc
    own_experts.cc print.cc progress.cc random.cc random_blocks.cc ranks.cc replay.cc run.cc setup.cc
    warm.cc
  PUBLIC tilejit_engine tilejit_files
  PRIVATE
    tilejit_ascend tilejit_ascend_check tilejit_c_transport tilejit_doctor tilejit_explain
    tilejit_text tilejit_warm absl::synchronization Eigen3::Eigen ${CMAKE_DL_LIBS})

add_executable(tilejit_tool main.cc)
set_target_properties(tilejit_tool PROPERTIES OUTPUT_NAME tilejit)
target_compile_definitions(tilejit_tool PRIVATE TILEJIT_VERSION="${PROJECT_VERSION}")
# CLI11 runs once, and optimizing it would triple this file's build time.
target_compile_options(tilejit_tool PRIVATE -O0)
target_link_libraries(tilejit_tool PRIVATE tilejit_cli tilejit_text CLI11::CLI11)
if(TARGET tilejit_mpi)
  # It loads the component when it runs as a rank.
  add_dependencies(tilejit_tool tilejit_mpi)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(tilejit_tool PROPERTIES
    BUILD_RPATH $ORIGIN/../lib INSTALL_RPATH $ORIGIN/${to_libraries})
endif()
install(TARGETS tilejit_tool RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT tool)
