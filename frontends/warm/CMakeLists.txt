tilejit_layer(warm SOURCES parse_list.cc PUBLIC tilejit_engine PRIVATE tilejit_text)
