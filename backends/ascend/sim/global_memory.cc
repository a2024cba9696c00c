#include "backends/ascend/sim/global_memory.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "backends/ascend/program/chip.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {

absl::Status RaceFault(const Access& earlier, const Access& later, absl::string_view memory) {
  if (earlier.event == later.event) {
    return Fault("the instruction overwrites bytes of ", memory, " that it is still using");
  }
  return Fault("race on ", memory, ": pipe ", Name(later.event.pipe),
               later.writes ? " writes" : " reads", " bytes that pipe ", Name(earlier.event.pipe),
               " may still be ", earlier.writes ? "writing" : "reading", " for line ",
               earlier.event.line);
}

GlobalMemory::GlobalMemory(const Kernel& kernel, absl::Span<const Buffer> buffers,
                           const Pipes& pipes)
    : kernel_(kernel), buffers_(buffers), pipes_(pipes), overwritten_(buffers.size()) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    for (size_t other = 0; kernel.buffers[i].written && other < buffers.size(); ++other) {
      if (buffers[other].data == buffers[i].data) overwritten_[other] = true;
    }
  }
}

absl::StatusOr<Surface> GlobalMemory::Locate(const GlobalPlace& place, Shape shape) const {
  const GlobalView& view = place.view;
  const Buffer& buffer = buffers_[view.buffer];
  const std::string& name = kernel_.buffers[view.buffer].name;
  void* data = buffer.data;
  if (view.slice) {
    if (place.slice < 0 || place.slice >= buffer.slices) {
      return Fault("out of bounds: slice ", place.slice, " of ", name, ", which has ",
                   buffer.slices);
    }
    data = static_cast<void* const*>(data)[place.slice];
  }
  // A line of a fractal matrix is a strip of its blocks.
  const int64_t block = view.is_fractal() ? kBlockBytes / ByteSize(view.type) : 1;
  const auto [across, along] = view.layout == Layout::kDN || view.layout == Layout::kNZ
                                   ? Shape{shape.cols, shape.rows}
                                   : shape;
  const int64_t lines = CeilDiv(across, block), length = along * block;
  const int64_t stride = lines > 1 || block > 1 ? place.stride : 0;
  const int64_t elements = buffer.bytes / ByteSize(view.type);
  if (place.offset < 0 || stride < 0 ||
      place.offset + __int128{stride} * block * (lines - 1) + length > elements) {
    return Fault("out of bounds: ", lines, " x ", length, " elements from ", place.offset,
                 " at a stride of ", stride, " in ", name, ", which has ", elements);
  }
  const int64_t base = place.offset * ByteSize(view.type);
  return Surface{Grid::Strided(view.type, view.layout, base, stride), shape,
                 static_cast<uint8_t*>(data), nullptr};
}

absl::StatusOr<Surface> GlobalMemory::Touch(const GlobalPlace& place, Shape shape,
                                            const Access& access) {
  TJ_ASSIGN_OR_RETURN(const Surface surface, Locate(place, shape));
  const Parameter& parameter = kernel_.buffers[place.view.buffer];
  const bool scalar = access.event.pipe == Pipe::kS;
  if (access.writes && !parameter.written) return Fault(parameter.name, " is an input");
  if (scalar && !flushed_) {
    return Fault("the scalar cache has not been flushed, and may hold lines of an earlier kernel");
  }
  // The link keeps the log of a window.
  if (!overwritten_[place.view.buffer] || parameter.window) return surface;

  const auto host = reinterpret_cast<int64_t>(surface.data);
  absl::Status status;
  surface.grid.ForEachRange(shape, [&](int64_t begin, int64_t end) {
    // An input is wanted as it was, so a line of it that has gone stale does no harm.
    if (scalar && parameter.written) {
      // On a device a buffer starts on a line, wherever the host has put it.
      const int64_t line = begin / kCacheLineBytes * kCacheLineBytes;
      const int64_t line_end = std::min(line + kCacheLineBytes, buffers_[place.view.buffer].bytes);
      status = UseCache(host + line, host + line_end, access);
      if (access.writes) std::tie(begin, end) = std::pair(line, line_end);
    } else if (!scalar) {
      status = BypassCache(host + begin, host + end, access);
    }
    if (status.ok()) status = Record(host + begin, host + end, access, parameter.name);
    return status.ok();
  });
  TJ_RETURN_IF_ERROR(status);
  return surface;
}

absl::Status GlobalMemory::Record(int64_t begin, int64_t end, const Access& access,
                                  absl::string_view name) {
  const std::optional<Access> rival = log_.Record(begin, end, access, pipes_);
  return rival ? RaceFault(*rival, access, name) : absl::OkStatus();
}

absl::Status GlobalMemory::UseCache(int64_t begin, int64_t end, const Access& access) {
  CacheLine& line = cache_.try_emplace(begin, CacheLine{end}).first->second;
  if (line.stale) return Fault("the scalar cache holds this line as it was before a store");
  if (access.writes) line.written_at = access.event.line;
  return absl::OkStatus();
}

absl::Status GlobalMemory::BypassCache(int64_t begin, int64_t end, const Access& access) {
  for (auto it = cache_.upper_bound(begin - kCacheLineBytes); it != cache_.end() && it->first < end;
       ++it) {
    CacheLine& line = it->second;
    if (line.end <= begin) continue;
    if (line.written_at) {
      return Fault("the write of line ", *line.written_at, " is still in the scalar cache");
    }
    line.stale |= access.writes;
  }
  return absl::OkStatus();
}

void GlobalMemory::FlushCache() {
  flushed_ = true;
  cache_.clear();
}

void GlobalMemory::BeginPhase() {
  log_ = {};
  flushed_ = false;
  cache_.clear();
}

absl::Status GlobalMemory::CheckCacheIsClean() const {
  for (const auto& [address, line] : cache_) {
    if (line.written_at) {
      return Fault("the write of line ", *line.written_at, " never leaves the scalar cache");
    }
  }
  return absl::OkStatus();
}

}  // namespace tilejit::ascend::sim
