find_package(nlohmann_json REQUIRED)

tilejit_layer(files
  SOURCES
    checkpoint.cc conversions.cc expert_layers.cc gguf.cc gguf_architectures.cc gguf_config.cc
    gguf_layer.cc json.cc mapped_file.cc model_config.cc model_families.cc model_graph.cc
    model_quantization.cc model_tensors.cc moe_layer.cc npy.cc safetensors.cc settings.cc
    stored_tensor.cc tensor_binder.cc tensor_store.cc weight_schemes.cc write_file.cc
  PUBLIC tilejit_engine
  PRIVATE tilejit_text nlohmann_json::nlohmann_json)
