#pragma once

namespace tilejit::scaling {

// Measures the microseconds from one thread's write of a cache line until a second, spinning
// thread has read it. Needs two CPUs.
double MeasureHandover();

}  // namespace tilejit::scaling
