#pragma once
#include <cstdlib>
#include <string>
namespace tilejit::cpu {
inline int Knob(const char* name, int value) {
  const char* text = getenv((std::string("TJ_") + name).c_str());
  return text ? atoi(text) : value;
}
}
