/* Runs a mixture-of-experts layer through the C interface. */
#include <stdio.h>
#include <string.h>
#include <tilejit/tilejit.h>

enum { TOKENS = 3, EXPERTS = 4, WIDTH = 16 };

static const char layer_text[] =
    "dynamic tokens\n"
    "input x: f32[tokens, width]\n"
    "weight router: f32[4, width]\n"
    "weight up: f32[4, width, width]\n"
    "weight down: f32[4, width, width]\n"
    "weights, ids = route(linear(x, router), k=2, renormalize=true)\n"
    "rows, groups = dispatch(x, ids, experts=4)\n"
    "h = relu(linear(rows, up, groups=groups))\n"
    "output y = combine(linear(h, down, groups=groups), groups, weights)\n";

int main(void) {
  static float x[TOKENS][WIDTH], y[TOKENS][WIDTH], router[EXPERTS][WIDTH];
  static float up[EXPERTS][WIDTH][WIDTH], down[EXPERTS][WIDTH][WIDTH];
  /* Expert e multiplies by e + 1, and token t chooses experts t and t + 1 equally. */
  for (int e = 0; e < EXPERTS; ++e) {
    router[e][e] = 1;
    for (int i = 0; i < WIDTH; ++i) {
      up[e][i][i] = 1;
      down[e][i][i] = (float)e + 1;
    }
  }
  for (int t = 0; t < TOKENS; ++t) x[t][t] = x[t][t + 1] = 1;

  const int64_t batch[] = {TOKENS, WIDTH}, experts[] = {EXPERTS, WIDTH, WIDTH};
  const tilejit_tensor inputs[] = {
      {.data = x, .dtype = TILEJIT_F32, .rank = 2, .shape = batch},
      {.data = router, .dtype = TILEJIT_F32, .rank = 2, .shape = experts},
      {.data = up, .dtype = TILEJIT_F32, .rank = 3, .shape = experts},
      {.data = down, .dtype = TILEJIT_F32, .rank = 3, .shape = experts}};
  const tilejit_tensor output = {.data = y, .dtype = TILEJIT_F32, .rank = 2, .shape = batch};
  const tilejit_options options = {.struct_size = sizeof options,
                                   .flags = TILEJIT_ENGINE_NO_FALLBACK};

  tilejit_engine* engine = NULL;
  tilejit_graph* graph = NULL;
  tilejit_function* layer = NULL;
  const int failed = tilejit_engine_create(&options, &engine) ||
                     tilejit_graph_parse(layer_text, strlen(layer_text), NULL, &graph) ||
                     tilejit_function_create(engine, graph, &layer) ||
                     tilejit_function_call(layer, inputs, 4, &output, 1, NULL);
  if (failed) {
    fprintf(stderr, "%s\n", tilejit_last_error());
  } else {
    printf("%g %g %g\n", y[0][0], y[1][1], y[2][2]);
  }
  tilejit_function_destroy(layer);
  tilejit_graph_destroy(graph);
  tilejit_engine_destroy(engine);
  return failed;
}
