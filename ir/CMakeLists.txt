tilejit_layer(ir
  SOURCES
    dim.cc dtype.cc scalar_op.cc
  PUBLIC absl::flat_hash_map absl::span absl::status absl::statusor absl::str_format absl::strings)
