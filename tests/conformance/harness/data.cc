#include "tests/conformance/harness/data.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

#include "tests/conformance/reference/blocks.h"
#include "tests/conformance/reference/interpret.h"

namespace tilejit::conformance {
namespace {

using ir::DType;
using reference::Array;
using reference::FormatOf;
using reference::kInfinity;
using reference::kNaN;
using reference::Number;

Number FromDouble(DType dtype, double value) {
  return reference::Cast(Number::Float(value), DType::kF32, dtype);
}

double WildFloat(Random& random) {
  const double sign = random.Pick({-1, 1});
  const int64_t kind = random.Below(6);
  if (kind == 0) {
    return sign *
           random.Pick({0.0, 1.0, kInfinity, kNaN, 0x1p-149, 0x1p-126, 0x1p-24, 0x1p31, 0x1p63,
                        0x1.fffffep127, 0x1.fffffep-2, 65504.0, 65520.0, 127.5, 32767.5});
  }
  if (kind == 1) return sign * std::exp2(random.Between(-150, 128));
  // Few bits: halves, and ties for the narrow types.
  if (kind == 2) return sign * std::ldexp(random.Below(1 << 12), -random.Below(4));
  if (kind == 3) return sign * std::exp2(random.Between(-26, 18));
  return sign * random.Between(0, kind == 4 ? 110 : 10);
}

Number AnyInteger(DType dtype, Random& random) {
  if (dtype == DType::kBool) return Number::Integer(random.OneIn(2));
  if (random.OneIn(8)) return FromDouble(dtype, random.Pick({-kInfinity, kInfinity, -1.0, 0.0}));
  const int64_t bits = random.Bits();
  return Number::Integer(
      reference::WrapTo(dtype, random.OneIn(2) ? bits : bits >> random.Below(64)));
}

Number RandomId(absl::string_view limit_text, bool allow_empty, const Sizes& sizes,
                Random& random) {
  int64_t limit;
  if (!absl::SimpleAtoi(limit_text, &limit)) limit = sizes.at(std::string(limit_text));
  if (allow_empty && random.OneIn(4)) return Number::Integer(random.Pick({int64_t{-1}, limit}));
  return Number::Integer(random.Below(std::max<int64_t>(limit, 1)));
}

Number RandomElement(const ir::Graph::Input& input, int64_t width, const Sizes& sizes,
                     Random& random) {
  absl::string_view name = input.name;
  const DType dtype = input.dtype;
  if (absl::ConsumePrefix(&name, "ids_of_")) return RandomId(name, false, sizes, random);
  if (absl::ConsumePrefix(&name, "slots_of_")) return RandomId(name, true, sizes, random);
  if (absl::ConsumePrefix(&name, "places_of_")) {
    return random.OneIn(5) ? Number::Integer(-1) : RandomId(name, false, sizes, random);
  }
  if (absl::StartsWith(name, "tied")) {
    const double rare = random.Pick({kNaN, -kNaN, kInfinity, 3.0});
    return FromDouble(dtype,
                      random.OneIn(width) ? rare : random.Pick({-kInfinity, -2.0, -0.0, 0.0}));
  }
  if (absl::StartsWith(name, "zero_of")) return FromDouble(dtype, random.Between(-8, 8));
  if (!FormatOf(dtype).is_float()) return AnyInteger(dtype, random);
  if (absl::StartsWith(name, "wild")) return FromDouble(dtype, WildFloat(random));
  if (absl::StartsWith(name, "sparse") && !random.OneIn(32)) return Number::Float(0);
  if (absl::StartsWith(name, "spiked") && random.OneIn(2 * width)) {
    return Number::Float(random.Pick({kNaN, kInfinity, -kInfinity}));
  }
  return FromDouble(dtype, random.Between(-2, 2) / (input.is_weight ? std::sqrt(width) : 1));
}

Array FullRange(DType dtype, const reference::Shape& shape, Random& random) {
  const double end = FormatOf(dtype).is_float() ? 1 : kInfinity;
  Number value;
  return Array::Generate(dtype, shape, [&](const reference::Shape& index) {
    const bool repeats = index.back() > 0 && index.end()[-2] % 2 == 0;
    if (!repeats) value = FromDouble(dtype, random.Pick({end, -end}));
    return value;
  });
}

// The bits of an f16 scale, of which a third are the largest or its negative.
int64_t RandomHalf(double largest, Random& random) {
  const double scale = largest * std::clamp(random.Between(-1.5, 1.5), -1.0, 1.0);
  return reference::ToBits(DType::kF16, FromDouble(DType::kF16, scale));
}

// An e4m3 from 1/32 to 1/4, of either sign.
int64_t ModestE4M3(Random& random) { return 0x10 + random.Below(24) + 0x80 * random.Below(2); }

// A row's scales are alike in size, since one large block would hide the errors of the others.
void AppendQuantizedRow(absl::string_view name, int64_t blocks, Random& random, Array& array) {
  const reference::Block& layout = *reference::BlockOf(array.dtype);
  const absl::string_view type = layout.type;
  const bool wild = absl::StartsWith(name, "wild");
  const int code =
      wild ? random.Pick({-1, -1, 0x00, 0x77, 0x7E, 0x7F, 0x80, 0x81, 0xFE, 0xFF}) : -1;
  const int exponent = wild ? random.Pick({0, 1, 100, 220}) : 120;
  const double largest = wild ? random.Pick({0x1p-22, 0x1p-14, 1.0, 65504.0}) : 0x1p-9;
  for (int64_t i = 0; i < blocks; ++i) {
    std::vector<int64_t> block(layout.bytes);
    for (int64_t& byte : block) byte = code < 0 ? random.Below(256) : code;
    for (int at : layout.halves) {
      const int64_t bits = RandomHalf(largest, random);
      block[at] = bits % 256;
      block[at + 1] = bits / 256;
    }
    if (type == "mxfp4" || type == "e8m0") {
      block[0] = exponent + random.Below(3);
    } else if (type == "e4m3" && absl::StartsWith(name, "scale_of")) {
      block[0] = ModestE4M3(random);
    } else if (type == "e4m3" && code < 0 && block[0] % 128 == 127) {
      block[0] = 0;
    } else if (type == "nvfp4" && !wild) {
      std::generate_n(block.begin(), 4, [&] { return ModestE4M3(random); });
    } else if (type == "iq1_m") {
      // Its f16 is the top nibbles of the last four u16.
      int64_t bits = RandomHalf(largest, random);
      for (int at = 49; at < 56; at += 2, bits /= 16) block[at] = block[at] % 16 + bits % 16 * 16;
    }
    for (int64_t byte : block) array.data.push_back(Number::Integer(byte));
  }
}

Array RandomMap(DType dtype, const reference::Shape& shape, int64_t experts, Random& random) {
  Array map = Literal(dtype, shape, {-1});
  for (int64_t place = 0; place < map.data.size(); ++place) {
    if (place < experts) map.data[place] = Number::Integer(place);
    std::swap(map.data[place], map.data[random.Below(place + 1)]);
  }
  return map;
}

Array RandomArray(const ir::Graph::Input& input, const reference::Shape& shape, const Sizes& sizes,
                  Random& random) {
  if (const reference::Block* block = reference::BlockOf(input.dtype)) {
    const int64_t blocks = shape.back() / block->values;
    Array array{input.dtype, reference::WithWidth(shape, blocks * block->bytes)};
    for (int64_t row = 0; row < array.rows(); ++row) {
      AppendQuantizedRow(input.name, blocks, random, array);
    }
    return array;
  }
  if (input.name.starts_with("map_of_")) {
    return RandomMap(input.dtype, shape, std::stoi(input.name.substr(7)), random);
  }
  if (absl::StartsWith(input.name, "full")) return FullRange(input.dtype, shape, random);
  return Array::Generate(input.dtype, shape, [&](const reference::Shape&) {
    return RandomElement(input, shape.back(), sizes, random);
  });
}

}  // namespace

std::vector<int64_t> DimValues(const ir::Graph& graph, const Sizes& sizes) {
  std::vector<int64_t> values;
  for (const std::string& name : graph.dim_names()) values.push_back(sizes.at(name));
  return values;
}

std::vector<Array> RandomInputs(const ir::Graph& graph, const Sizes& sizes, Random& random) {
  std::vector<Array> inputs;
  for (const ir::Graph::Input& input : graph.inputs()) {
    const reference::Shape shape = reference::EvaluateShape(input.shape, DimValues(graph, sizes));
    inputs.push_back(RandomArray(input, shape, sizes, random));
  }
  return inputs;
}

Array Literal(DType dtype, const reference::Shape& shape, const std::vector<double>& values) {
  int64_t position = 0;
  return Array::Generate(dtype, shape, [&](const reference::Shape&) {
    return FromDouble(dtype, values[position++ % values.size()]);
  });
}

}  // namespace tilejit::conformance
