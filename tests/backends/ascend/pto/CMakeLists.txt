tilejit_test(ascend_pto SOURCES print_test.cc LIBS tilejit_ascend_pto)
