tilejit_layer(ascend_pto SOURCES print_pto.cc PUBLIC tilejit_ascend_program)
