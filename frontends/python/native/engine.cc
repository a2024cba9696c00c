#include "frontends/python/native/engine.h"

#include <pthread.h>

#include <bit>

namespace tilejit::python {
namespace {

void CreateEngine(Engine* engine, const nb::kwargs& given) {
  const auto text = [&](const char* name) {
    const nb::bytes bytes = nb::cast<nb::bytes>(given[name]);
    return bytes.size() == 0 ? nullptr : bytes.c_str();
  };
  const auto flag = [&](const char* name, uint64_t bit) {
    return nb::cast<bool>(given[name]) ? bit : 0;
  };
  auto log = std::make_shared<Log>();
  const tilejit_options options{.struct_size = sizeof(options),
                                .flags = flag("no_fallback", TILEJIT_ENGINE_NO_FALLBACK) |
                                         flag("no_disk_cache", TILEJIT_ENGINE_NO_DISK_CACHE) |
                                         flag("batch_invariant", TILEJIT_ENGINE_BATCH_INVARIANT) |
                                         flag("record", TILEJIT_ENGINE_RECORD) |
                                         flag("perf_map", TILEJIT_ENGINE_PERF_MAP) |
                                         flag("tune", TILEJIT_ENGINE_TUNE),
                                .target = text("target"),
                                .cache_dir = text("cache_dir"),
                                .cpu_isa = text("cpu_isa"),
                                .threads = nb::cast<int32_t>(given["threads"]),
                                .cores = nb::cast<int32_t>(given["cores"]),
                                .log = &Log::Add,
                                .log_user = log.get(),
                                .on_miss = nb::cast<int64_t>(given["on_miss"]),
                                .cache_layers = text("cache_layers"),
                                .cache_max_bytes = nb::cast<int64_t>(given["cache_max_bytes"]),
                                .max_loaded = nb::cast<int64_t>(given["max_loaded"]),
                                .trace_events = nb::cast<int64_t>(given["trace_events"]),
                                .device_timeout_ms = nb::cast<int64_t>(given["device_timeout_ms"]),
                                .failure_dir = text("failure_dir")};
  tilejit_engine* made = nullptr;
  Check(tilejit_engine_create(&options, &made));
  new (engine) Engine{std::move(log), {made, tilejit_engine_destroy}};
}

nb::dict Warm(Engine& engine, const nb::bytes& list) {
  auto report = Sized<tilejit_warm_report>();
  engine.log->Run([&, text = list.c_str(), size = list.size()] {
    return tilejit_engine_warm(engine.handle.get(), text, size, nullptr, &report);
  });
  nb::dict result;
  result["specializations"] = report.specializations;
  result["compiles"] = report.compiles;
  result["cache_hits"] = report.cache_hits;
  result["refusals"] = report.refusals;
  return result;
}

template <tilejit_status (*read)(const tilejit_engine*, char**)>
nb::str ReadText(const Engine& engine) {
  char* text = nullptr;
  engine.log->Run([&] { return read(engine.handle.get(), &text); });
  return nb::str(Owned<char>(text, tilejit_text_destroy).get());
}

}  // namespace

std::mutex Log::mutex_;

void Log::WatchForks() {
  const auto unlock = [] { mutex_.unlock(); };
  pthread_atfork([] { mutex_.lock(); }, unlock, unlock);
}

void Log::Add(void* user, int32_t level, const char* message) {
  Log& log = *static_cast<Log*>(user);
  const std::lock_guard lock(mutex_);
  log.messages_.emplace_back(level, message);
  log.pending_ = true;
}

void Log::Deliver() {
  decltype(messages_) taken;
  {
    const std::lock_guard lock(mutex_);
    taken.swap(messages_);
    pending_ = false;
  }
  const nb::object logger = nb::module_::import_("logging").attr("getLogger")("tilejit");
  for (const auto& [level, message] : taken) {
    logger.attr(level >= TILEJIT_LOG_WARNING ? "warning" : "info")(
        "%s", nb::bytes(message.c_str()).attr("decode")("utf-8", "backslashreplace"));
  }
}

void BindEngine(nb::module_& module) {
  Log::WatchForks();
  nb::class_<Engine>(module, "Engine")
      .def("__init__", &CreateEngine)
      .def("set_on_miss",
           [](Engine& engine, int64_t on_miss) {
             Check(tilejit_engine_set_on_miss(engine.handle.get(), on_miss));
           })
      .def("wait",
           [](Engine& engine, uintptr_t stream) {
             const tilejit_context context{.struct_size = sizeof(context),
                                           .stream = std::bit_cast<void*>(stream)};
             engine.log->Run([&] { return tilejit_engine_wait(engine.handle.get(), &context); });
           })
      .def("warm", &Warm)
      .def("recorded", &ReadText<tilejit_engine_recorded>)
      .def("metrics", &ReadText<tilejit_engine_metrics>)
      .def("trace", &ReadText<tilejit_engine_trace>);
}

}  // namespace tilejit::python
