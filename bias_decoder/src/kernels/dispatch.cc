#include "kernels/dispatch.h"

#include <stdexcept>
#include <xsimd/config/xsimd_cpuid.hpp>

#if defined(UNFLICKER_HAS_neon_dot) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace unflicker {
namespace instruction_sets {
extern const Kernels avx512_vnni, avx_vnni, avx2, neon_dot, portable;
}

std::vector<const Kernels*> list_supported_kernels() {
  std::vector<const Kernels*> supported;
  [[maybe_unused]] const auto cpu = xsimd::available_architectures();
#ifdef UNFLICKER_HAS_avx512_vnni
  if (cpu.avx512vnni_bw && cpu.avx512dq) supported.push_back(&instruction_sets::avx512_vnni);
#endif
#ifdef UNFLICKER_HAS_avx_vnni
  if (cpu.avxvnni && cpu.fma3_avx2) supported.push_back(&instruction_sets::avx_vnni);
#endif
#ifdef UNFLICKER_HAS_avx2
  if (cpu.fma3_avx2) supported.push_back(&instruction_sets::avx2);
#endif
#if defined(UNFLICKER_HAS_neon_dot) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) supported.push_back(&instruction_sets::neon_dot);
#elif defined(UNFLICKER_HAS_neon_dot) && defined(__APPLE__)
  supported.push_back(&instruction_sets::neon_dot);
#endif
  supported.push_back(&instruction_sets::portable);
  return supported;
}

const Kernels& get_kernels(const std::string& name) {
  std::string names;
  for (const Kernels* kernels : list_supported_kernels()) {
    if (name == kernels->name) return *kernels;
    names += std::string(names.empty() ? "" : ", ") + kernels->name;
  }
  throw std::invalid_argument("this CPU lacks the instruction set '" + name + "'; it has " + names);
}

}  // namespace unflicker
