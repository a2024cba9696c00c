tilejit_layer(eigen PUBLIC tilejit_backend)
