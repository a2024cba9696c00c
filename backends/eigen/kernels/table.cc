#include "backends/eigen/kernels.h"
#include "backends/eigen/kernels/loops.h"

namespace loops = tilejit::eigen::loops;

extern "C" constinit const tilejit::eigen::Kernels TILEJIT_KERNEL_TABLE = {
    .copy = loops::Copy,
    .cast = loops::Cast,
    .map = loops::Map,
    .reduce = loops::Reduce,
    .multiply = loops::Multiply,
    .dequantize = loops::Dequantize,
    .quantize_groups = loops::QuantizeGroups,
};
