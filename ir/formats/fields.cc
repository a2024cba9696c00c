#include "ir/formats/fields.h"

namespace tilejit::ir {

BitPlane::BitPlane(int bits, absl::FunctionRef<int(int)> first_bit) : bits(bits) {
  for (int value = 0; value < kMaxBlockValues; ++value) position[value] = first_bit(value);
}

int BitField::bits() const {
  int total = 0;
  for (const BitPlane& plane : planes) total += plane.bits;
  return total;
}

BitField BitField::Per(int values) const {
  BitField shared;
  for (const BitPlane& plane : planes) {
    shared.planes.emplace_back(plane.bits, [&](int i) { return plane.position[i / values]; });
  }
  return shared;
}

BitField BitField::Under(const BitField& high) const {
  BitField joined = *this;
  joined.planes.insert(joined.planes.end(), high.planes.begin(), high.planes.end());
  return joined;
}

void BitField::Write(uint8_t* block, int value, uint32_t number) const {
  for (const BitPlane& plane : planes) {
    for (int i = 0; i < plane.bits; ++i, number >>= 1) {
      const int bit = plane.position[value] + i;
      block[bit / 8] = (block[bit / 8] & ~(1 << bit % 8)) | (number & 1) << bit % 8;
    }
  }
}

BitField Packed(int at, int bits, int span) {
  const int per_byte = 8 / bits;
  return {{BitPlane(bits, [=](int i) {
    return 8 * (at + i / (span * per_byte) * span + i % span) + i / span % per_byte * bits;
  })}};
}

BitField Spaced(int first_bit, int bits, int count, int period) {
  return {
      {BitPlane(bits, [=](int i) { return first_bit + i / count * period + i % count * bits; })}};
}

BitField Shared(int first_bit, int bits) { return Spaced(first_bit, bits, 1, 0); }

}  // namespace tilejit::ir
