tilejit_layer(text
  SOURCES dtype_names.cc encoding.cc expression.cc lexer.cc parse.cc scope.cc
  PUBLIC tilejit_ir)
