#pragma once

#include <cstddef>
#include <random>
#include <vector>

#include "frontends/cli/doctor/probe.h"

namespace tilejit::doctor {

std::vector<float> Draw(const Operand& operand, std::mt19937& random);

// Between numbers and the operand's bytes, at its offset in `buffer`.
void Encode(const Operand& operand, const std::vector<float>& values, std::byte* buffer);
std::vector<float> Decode(const Operand& operand, const std::byte* buffer);

}  // namespace tilejit::doctor
