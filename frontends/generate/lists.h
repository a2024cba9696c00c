#pragma once

#include <string>

// What the op table and the table of weight formats say, in each language and in the manual. Each
// function returns whole lines.
namespace tilejit::generate {

std::string OpsInCpp();
std::string OpsInPython();
std::string OpsInManual();

std::string TypesInC();
std::string TypesInCpp();
std::string TypesInGgml();
std::string TypesInManual();
std::string TypeMembersInPython();
std::string TypeBlocksInPython();
std::string TypeNamesInPython();

}  // namespace tilejit::generate
