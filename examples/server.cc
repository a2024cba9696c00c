// The core of a continuous-batching server. Requests join and leave the batch at every step, so the
// token count keeps changing. Yet nothing is compiled after start-up, and the threads and the
// workspace are the server's own.
#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>
#include <random>
#include <thread>
#include <tilejit/tilejit.hpp>
#include <vector>

namespace {

namespace tj = tilejit;

constexpr int64_t kExperts = 8, kHidden = 128, kInner = 64;
constexpr int64_t kMaxBatchTokens = 256;
constexpr int kLayers = 4, kThreads = 2, kRequests = 100;

constexpr char kLayer[] = R"(
dynamic tokens
input  x:      f32[tokens, hidden]
weight router: f32[8, hidden]
weight gate:   f32[8, inner, hidden]
weight up:     f32[8, inner, hidden]
weight down:   f32[8, hidden, inner]

weights, ids = route(linear(x, router), k=2, score=softmax, renormalize=true)
rows, groups = dispatch(x, ids, experts=8)
h = silu(linear(rows, gate, groups=groups)) * linear(rows, up, groups=groups)
output y = x + combine(linear(h, down, groups=groups), groups, weights)
)";

// Stands for the pool that a real server already has. The caller's thread works too.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) {
    for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { Serve(); });
  }
  ~ThreadPool() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  void Run(int count, tilejit_job job, void* state) {
    std::unique_lock lock(mutex_);
    job_ = job;
    state_ = state;
    unstarted_ = unfinished_ = count;
    changed_.notify_all();
    while (unstarted_ > 0) RunOne(lock);
    changed_.wait(lock, [this] { return unfinished_ == 0; });
  }

 private:
  void Serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return stopping_ || unstarted_ > 0; });
      if (stopping_) return;
      RunOne(lock);
    }
  }

  void RunOne(std::unique_lock<std::mutex>& lock) {
    const int index = --unstarted_;
    lock.unlock();
    job_(state_, index);
    lock.lock();
    if (--unfinished_ == 0) changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  tilejit_job job_ = nullptr;
  void* state_ = nullptr;
  int unstarted_ = 0;
  int unfinished_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

struct Weights {
  explicit Weights(std::mt19937& random) {
    std::normal_distribution<float> normal(0, 0.05f);
    for (std::vector<float>* tensor : {&router, &gate, &up, &down}) {
      tensor->resize(kExperts * kHidden * (tensor == &router ? 1 : kInner));
      for (float& value : *tensor) value = normal(random);
    }
  }

  std::vector<float> router, gate, up, down;
};

std::array<tj::Tensor, 5> Inputs(const float* x, int64_t tokens, const Weights& weights) {
  return {{{x, {tokens, kHidden}},
           {weights.router.data(), {kExperts, kHidden}},
           {weights.gate.data(), {kExperts, kInner, kHidden}},
           {weights.up.data(), {kExperts, kInner, kHidden}},
           {weights.down.data(), {kExperts, kHidden, kInner}}}};
}

struct Request {
  int64_t prompt_tokens;
  int64_t new_tokens;
};

// Gives a token to each request that is decoding, and the rest of the batch to chunks of prompts.
// Returns the number of tokens.
int64_t Schedule(std::deque<Request>& requests) {
  int64_t tokens = 0;
  for (Request& request : requests) {
    const int64_t room = kMaxBatchTokens - tokens;
    int64_t& left = request.prompt_tokens > 0 ? request.prompt_tokens : request.new_tokens;
    const int64_t taken = std::min(room, request.prompt_tokens > 0 ? left : 1);
    left -= taken;
    tokens += taken;
  }
  const auto is_done = [](const Request& request) { return request.new_tokens == 0; };
  requests.erase(std::remove_if(requests.begin(), requests.end(), is_done), requests.end());
  return tokens;
}

tj::Status Serve() {
  std::mt19937 random(1);
  std::vector<Weights> model;
  for (int i = 0; i < kLayers; ++i) model.emplace_back(random);

  // Frozen and with no fallback, a call that was not warmed up would fail, and never stall.
  tj::Options options;
  options.on_miss = tj::OnMiss::frozen;
  options.fallback = false;
  options.log = [](void*, int32_t, const char* message) { std::fprintf(stderr, "%s\n", message); };
  const tj::Engine engine(options);
  const tj::Function layer(engine, tj::Graph(kLayer), "moe");

  ThreadPool threads(kThreads);
  tj::Pool pool;
  pool.threads = kThreads;
  pool.user = &threads;
  pool.run = [](void* user, int32_t count, tilejit_job job, void* state) {
    static_cast<ThreadPool*>(user)->Run(count, job, state);
  };
  tj::Context context;
  context.pool = &pool;

  // Only shapes are read. All the layers share the code, and the one workspace.
  size_t bytes = 0;
  tj::Status status =
      layer.prepare_up_to(Inputs(nullptr, kMaxBatchTokens, model[0]), {}, context, &bytes);
  std::vector<char> workspace(bytes);
  context.workspace = workspace.data();
  context.workspace_bytes = bytes;

  std::vector<float> x(kMaxBatchTokens * kHidden), y(x.size());
  std::normal_distribution<float> embedding;
  std::uniform_int_distribution<int64_t> prompt_length(1, 400), answer_length(1, 40);
  std::deque<Request> requests;
  int64_t served = 0;
  for (int arrived = 0; status.ok() && (arrived < kRequests || !requests.empty());) {
    if (arrived < kRequests && random() % 4 == 0) {
      requests.push_back({prompt_length(random), answer_length(random)});
      ++arrived;
    }
    const int64_t tokens = Schedule(requests);
    std::generate_n(x.begin(), tokens * kHidden, [&] { return embedding(random); });
    for (const Weights& weights : model) {
      status = layer(Inputs(x.data(), tokens, weights), {{y.data(), {tokens, kHidden}}}, context);
      if (!status.ok()) break;
      x.swap(y);
    }
    served += tokens;
  }
  // What a handler for /metrics would send.
  if (status.ok()) std::printf("# Served %ld tokens.\n%s", served, engine.metrics().c_str());
  return status;
}

}  // namespace

int main() {
  const tj::Status status = Serve();
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
