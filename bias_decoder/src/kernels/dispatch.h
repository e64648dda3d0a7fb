// Picks the kernels that this CPU can run.
#pragma once

#include <string>
#include <vector>

#include "kernels/kernels.h"

namespace unflicker {

// Fastest first. The last is "portable".
std::vector<const Kernels*> list_supported_kernels();

// Throws std::invalid_argument if this CPU lacks that instruction set.
const Kernels& get_kernels(const std::string& name);

}  // namespace unflicker
