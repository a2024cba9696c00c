// OpenBLAS's matmuls, with Eigen for the rest. Inside a parallel region it keeps to one thread.
#include <cblas.h>

#include "benchmarks/native/sgemm_layers.h"

namespace bench {

void Sgemm(const float* x, const float* w, int64_t rows, int64_t columns, int64_t depth, float* out,
           int64_t out_stride) {
  if (rows == 1) {
    cblas_sgemv(CblasRowMajor, CblasNoTrans, columns, depth, 1, w, depth, x, 1, 0, out, 1);
  } else {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, columns, depth, 1, x, depth, w,
                depth, 0, out, out_stride);
  }
}

std::unique_ptr<Contender> MakeContender(const Layer& layer) {
  if (layer.op == Op::kExperts) return std::make_unique<SgemmExperts>(layer);
  return std::make_unique<SgemmLinear>(layer);
}

std::string Version() {
  // As in "OpenBLAS 0.3.34 DYNAMIC_ARCH ...".
  const std::string config = openblas_get_config();
  const size_t start = config.find(' ') + 1;
  return config.substr(start, config.find(' ', start) - start) + " (" + openblas_get_corename() +
         ")";
}

}  // namespace bench
