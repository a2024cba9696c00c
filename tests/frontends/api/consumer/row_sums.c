#include <stdio.h>
#include <string.h>
#include <tilejit/tilejit.h>

int main(void) {
  const char* text = "input x: f32[rows, width]\noutput y = row_sum(x)";
  float x[] = {1, 2, 3, 4, 5, 6}, y[2];
  const tilejit_tensor in = {
      .data = x, .dtype = TILEJIT_F32, .rank = 2, .shape = (int64_t[]){2, 3}};
  const tilejit_tensor out = {
      .data = y, .dtype = TILEJIT_F32, .rank = 2, .shape = (int64_t[]){2, 1}};
  const tilejit_options options = {.struct_size = sizeof options,
                                   .flags = TILEJIT_ENGINE_NO_FALLBACK};

  tilejit_engine* engine = NULL;
  tilejit_graph* graph = NULL;
  tilejit_function* function = NULL;
  const int failed = tilejit_engine_create(&options, &engine) ||
                     tilejit_graph_parse(text, strlen(text), NULL, &graph) ||
                     tilejit_function_create(engine, graph, &function) ||
                     tilejit_function_call(function, &in, 1, &out, 1, NULL);
  if (failed) {
    fprintf(stderr, "%s\n", tilejit_last_error());
  } else {
    printf("%g %g\n", y[0], y[1]);
  }
  tilejit_function_destroy(function);
  tilejit_graph_destroy(graph);
  tilejit_engine_destroy(engine);
  return failed;
}
