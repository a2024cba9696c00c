#include "backends/ascend/program/instructions.h"

#include <iterator>

namespace tilejit::ascend {
namespace {

using enum Role;

constexpr Role kLoad[] = {kResult, kGlobal};
constexpr Role kStore[] = {kGlobal, kSource};
constexpr Role kExtract[] = {kResult, kSource, kIndex, kIndex};
constexpr Role kUnary[] = {kResult, kSource};
constexpr Role kBinary[] = {kResult, kSource, kSource};
constexpr Role kTernary[] = {kResult, kSource, kSource, kSource};
constexpr Role kScaled[] = {kResult, kSource, kSource, kSource, kSource};
constexpr Role kScaledAcc[] = {kResult, kSource, kSource, kSource, kSource, kSource};
constexpr Role kPush[] = {kSource};
constexpr Role kPop[] = {kResult};
constexpr Role kWithScalar[] = {kResult, kSource, kScalar};
constexpr Role kFromScalar[] = {kResult, kScalar};
constexpr Role kConvert[] = {kResult, kSource, kRounding, kSaturation};
constexpr Role kCompare[] = {kResult, kSource, kSource, kComparison};
constexpr Role kCompareScalar[] = {kResult, kSource, kScalar, kComparison};
constexpr Role kSelect[] = {kResult, kSource, kSource, kSource, kScratch};
constexpr Role kUnaryWithScratch[] = {kResult, kSource, kScratch};
constexpr Role kBinaryWithScratch[] = {kResult, kSource, kSource, kScratch};

constexpr OpInfo kOps[] = {
    {"load", "TLOAD", Form::kLoad, kLoad, Pipe::kMte2},
    {"store", "TSTORE", Form::kStore, kStore, std::nullopt},
    {"extract", "TEXTRACT", Form::kCopy, kExtract, std::nullopt},
    {"move", "TMOV", Form::kCopy, kUnary, std::nullopt},
    {"matmul", "TMATMUL", Form::kMatmul, kBinary, Pipe::kM},
    {"matmul_acc", "TMATMUL_ACC", Form::kMatmul, kTernary, Pipe::kM},
    {"matmul_bias", "TMATMUL_BIAS", Form::kMatmul, kTernary, Pipe::kM},
    {"matmul_mx", "TMATMUL_MX", Form::kMatmul, kScaled, Pipe::kM},
    {"matmul_mx_acc", "TMATMUL_MX", Form::kMatmul, kScaledAcc, Pipe::kM},
    {"push", "TPUSH", Form::kHandover, kPush, Pipe::kFix},
    {"pop", "TPOP", Form::kHandover, kPop, std::nullopt},
    {"release", "TFREE", Form::kHandover, {}, Pipe::kV},
    {"add", "TADD", Form::kElementwise, kBinary, Pipe::kV},
    {"sub", "TSUB", Form::kElementwise, kBinary, Pipe::kV},
    {"mul", "TMUL", Form::kElementwise, kBinary, Pipe::kV},
    {"div", "TDIV", Form::kElementwise, kBinary, Pipe::kV},
    {"max", "TMAX", Form::kElementwise, kBinary, Pipe::kV},
    {"min", "TMIN", Form::kElementwise, kBinary, Pipe::kV},
    {"and", "TAND", Form::kElementwise, kBinary, Pipe::kV},
    {"or", "TOR", Form::kElementwise, kBinary, Pipe::kV},
    {"add_scalar", "TADDS", Form::kElementwise, kWithScalar, Pipe::kV},
    {"mul_scalar", "TMULS", Form::kElementwise, kWithScalar, Pipe::kV},
    {"max_scalar", "TMAXS", Form::kElementwise, kWithScalar, Pipe::kV},
    {"min_scalar", "TMINS", Form::kElementwise, kWithScalar, Pipe::kV},
    {"shift_left", "TSHLS", Form::kElementwise, kWithScalar, Pipe::kV},
    {"shift_right", "TSHRS", Form::kElementwise, kWithScalar, Pipe::kV},
    {"abs", "TABS", Form::kElementwise, kUnary, Pipe::kV},
    {"exp", "TEXP", Form::kElementwise, kUnary, Pipe::kV},
    {"log", "TLOG", Form::kElementwise, kUnary, Pipe::kV},
    {"sqrt", "TSQRT", Form::kElementwise, kUnary, Pipe::kV},
    {"fill", "TEXPANDS", Form::kElementwise, kFromScalar, Pipe::kV},
    {"iota", "TCI", Form::kIota, kFromScalar, Pipe::kS},
    {"convert", "TCVT", Form::kConvert, kConvert, Pipe::kV},
    {"compare", "TCMP", Form::kCompare, kCompare, Pipe::kV},
    {"compare_scalar", "TCMPS", Form::kCompare, kCompareScalar, Pipe::kV},
    {"select", "TSEL", Form::kSelect, kSelect, Pipe::kV},
    {"row_sum", "TROWSUM", Form::kRowReduce, kUnaryWithScratch, Pipe::kV},
    {"row_max", "TROWMAX", Form::kRowReduce, kUnaryWithScratch, Pipe::kV},
    {"row_min", "TROWMIN", Form::kRowReduce, kUnaryWithScratch, Pipe::kV},
    {"col_sum", "TCOLSUM", Form::kColReduce, kUnary, Pipe::kV},
    {"col_max", "TCOLMAX", Form::kColReduce, kUnary, Pipe::kV},
    {"col_min", "TCOLMIN", Form::kColReduce, kUnary, Pipe::kV},
    {"row_expand", "TROWEXPAND", Form::kRowExpand, kUnary, Pipe::kV},
    {"row_expand_add", "TROWEXPANDADD", Form::kRowExpand, kBinaryWithScratch, Pipe::kV},
    {"row_expand_sub", "TROWEXPANDSUB", Form::kRowExpand, kBinaryWithScratch, Pipe::kV},
    {"row_expand_mul", "TROWEXPANDMUL", Form::kRowExpand, kBinaryWithScratch, Pipe::kV},
    {"row_expand_div", "TROWEXPANDDIV", Form::kRowExpand, kBinaryWithScratch, Pipe::kV},
    {"col_expand", "TCOLEXPAND", Form::kColExpand, kUnary, Pipe::kV},
    {"col_expand_add", "TCOLEXPANDADD", Form::kColExpand, kBinary, Pipe::kV},
    {"col_expand_sub", "TCOLEXPANDSUB", Form::kColExpand, kBinary, Pipe::kV},
    {"col_expand_mul", "TCOLEXPANDMUL", Form::kColExpand, kBinary, Pipe::kV},
    {"col_expand_div", "TCOLEXPANDDIV", Form::kColExpand, kBinary, Pipe::kV},
    {"gather", "TGATHER", Form::kGather, kBinaryWithScratch, Pipe::kV},
    {"transpose", "TTRANS", Form::kTranspose, kUnaryWithScratch, Pipe::kV},
};
static_assert(std::size(kOps) == static_cast<size_t>(Op::kTranspose) + 1);

}  // namespace

const OpInfo& Info(Op op) { return kOps[static_cast<int>(op)]; }

std::optional<Op> OpFromName(absl::string_view name) {
  for (int op = 0; op < OpCount(); ++op) {
    if (kOps[op].name == name) return static_cast<Op>(op);
  }
  return std::nullopt;
}

int OpCount() { return std::size(kOps); }

}  // namespace tilejit::ascend
