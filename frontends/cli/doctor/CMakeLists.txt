find_package(Eigen3 REQUIRED NO_MODULE)

tilejit_layer(doctor
  SOURCES assumptions.cc instruction_probes.cc self_test.cc stream_probe.cc values.cc
  PUBLIC tilejit_ascend_card tilejit_engine
  PRIVATE tilejit_text Eigen3::Eigen)
