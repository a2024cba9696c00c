tilejit_test(ascend_machine
  SOURCES text_test.cc
  LIBS tilejit_ascend_program)
