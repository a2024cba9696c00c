// What the environment asks of the plug-in, and its messages.
#pragma once

#include <string_view>

namespace tilejit::ggml::backend {

// TILEJIT_GGML_VERBOSE: 1 lists what is taken, declined and compiled, and 2 adds each graph's text.
int Verbosity();

// TILEJIT_GGML_TRACE: the file for a trace of the latest kernels, or null.
const char* TracePath();

// TILEJIT_GGML_PACK, or else llama.cpp's own choice of whether to repack weights.
bool PacksWeights();

// Writes a line to standard error. ggml's log would not do: most of llama.cpp's programs drop it.
void Say(std::string_view message);

// Says a message only the first time.
void SayOnce(std::string_view message);

}  // namespace tilejit::ggml::backend
