tilejit_layer(engine PUBLIC tilejit_backend absl::inlined_vector)
