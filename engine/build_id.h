#pragma once

namespace tilejit::engine {

// A hash of the sources that shape generated code. build_id.cmake defines it.
extern const char kBuildId[];

}  // namespace tilejit::engine
