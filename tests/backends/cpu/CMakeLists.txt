tilejit_test(cpu
  SOURCES generated_code_test.cc numerics_test.cc scheduling_test.cc workers_test.cc
  LIBS tilejit_cpu tilejit_conformance)
