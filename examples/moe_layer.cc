// Builds a mixture-of-experts layer, and calls it on batches of several sizes.
#include <cstdio>
#include <tilejit/tilejit.hpp>
#include <vector>

namespace tj = tilejit;
using tj::operator""_a;

int main() {
  constexpr int64_t kExperts = 8, kHidden = 64, kInner = 32;

  tj::Graph graph;
  const auto x = graph.input("x", tj::f32, {graph.dynamic("tokens"), "hidden"});
  const auto router = graph.weight("router", tj::f32, {kExperts, "hidden"});
  const auto gate = graph.weight("gate", tj::f32, {kExperts, "inner", "hidden"});
  const auto up = graph.weight("up", tj::f32, {kExperts, "inner", "hidden"});
  const auto down = graph.weight("down", tj::f32, {kExperts, "hidden", "inner"});
  const auto [weights, ids] = route(linear(x, router), "k"_a = 2, "renormalize"_a = true);
  const auto [rows, groups] = dispatch(x, ids, "experts"_a = kExperts);
  const auto grouped = "groups"_a = groups;
  const auto h = silu(linear(rows, gate, grouped)) * linear(rows, up, grouped);
  graph.output("y", combine(linear(h, down, grouped), groups, weights));

  const tj::Function layer(tj::Engine({.target = "cpu", .fallback = false}), graph);

  // One buffer stands in for all the weights. With these values, each y is silu(1) = 0.7311.
  const std::vector<float> w(kExperts * kInner * kHidden, 1.0f / kInner);
  for (const int64_t tokens : {20, 33, 100}) {
    std::vector<float> in(tokens * kHidden, 0.5f), out(in.size());
    const tj::Status status = layer({{in.data(), {tokens, kHidden}},
                                     {w.data(), {kExperts, kHidden}},
                                     {w.data(), {kExperts, kInner, kHidden}},
                                     {w.data(), {kExperts, kInner, kHidden}},
                                     {w.data(), {kExperts, kHidden, kInner}}},
                                    {{out.data(), {tokens, kHidden}}});
    if (!status.ok()) {
      std::fprintf(stderr, "%s\n", status.message());
      return 1;
    }
    const tj::Counters so_far = layer.counters();
    std::printf("%ld tokens: y = %.4f, %ld compiled, %ld from disk\n", tokens, out.back(),
                so_far.compiles, so_far.cache_hits);
  }
}
