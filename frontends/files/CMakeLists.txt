find_package(nlohmann_json REQUIRED)

tilejit_layer(files
  SOURCES
    checkpoint.cc gguf.cc gguf_architectures.cc gguf_config.cc gguf_layer.cc json.cc mapped_file.cc
    model_config.cc model_families.cc model_graph.cc model_quantization.cc model_tensors.cc
    moe_layer.cc npy.cc safetensors.cc stored_tensor.cc tensor_store.cc write_file.cc
  PUBLIC tilejit_engine
  PRIVATE tilejit_text nlohmann_json::nlohmann_json)
