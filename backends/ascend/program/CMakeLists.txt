tilejit_layer(ascend_program
  SOURCES
    allow_list.cc chip.cc costs.cc expr.cc instructions.cc parse.cc phases.cc print.cc program.cc
    vocabulary.cc
  PUBLIC tilejit_ir)
