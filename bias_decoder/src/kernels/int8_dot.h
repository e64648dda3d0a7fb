// The only code written per instruction set: in each 32-bit lane, add four byte products to a sum.
#pragma once

#include "kernels/vector.h"

namespace unflicker {
namespace {

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

constexpr int kWeightZero = 128;
constexpr bool kNarrowSums = false;

// This is assembly because, given the intrinsic, GCC copies every sum in every step.
inline Ints add_products(Ints sums, Ints weights, Ints inputs) {
#if defined(__AVX512VNNI__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.data) : "v"(weights.data), "v"(inputs.data));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.data) : "x"(weights.data), "x"(inputs.data));
#endif
  return sums;
}

#elif defined(__AVX2__)

// AVX2 has no four-way product. Widening each paired product to 32 bits would double the
// multiplications, so a lane holds two 16-bit sums that are widened once a block. quantize() bounds
// its output so that this is exact.
constexpr int kWeightZero = 128;
constexpr bool kNarrowSums = true;

inline Ints add_products(Ints sums, Ints weights, Ints inputs) {
  asm("vpaddw %1, %0, %0" : "+x"(sums.data) : "x"(_mm256_maddubs_epi16(weights, inputs)));
  return sums;
}

#elif defined(__ARM_FEATURE_DOTPROD)

constexpr int kWeightZero = 0;
constexpr bool kNarrowSums = false;

inline Ints add_products(Ints sums, Ints weights, Ints inputs) {
  return vdotq_s32(sums, vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(inputs));
}

#else

constexpr int kWeightZero = 0;
constexpr bool kNarrowSums = false;

inline Ints add_products(Ints sums, Ints weights, Ints inputs) {
  using Shorts = Vector<int16_t>;
  const Shorts w = xsimd::bitwise_cast<int16_t>(weights), x = xsimd::bitwise_cast<int16_t>(inputs);
  const Ints pairs =
      xsimd::bitwise_cast<int32_t>((w >> 8) * (x >> 8) + ((w << 8) >> 8) * ((x << 8) >> 8));
  return sums + (pairs >> 16) + ((pairs << 16) >> 16);
}

#endif

inline Ints widen(Ints sums) {
#if defined(__AVX2__) && !defined(__AVX512VNNI__)
  if constexpr (kNarrowSums) return _mm256_madd_epi16(sums, _mm256_set1_epi16(1));
#endif
  return sums;
}

inline Ints add_wide_products(Ints sums, Ints weights, Ints inputs) {
#if defined(__AVX2__) && !defined(__AVX512VNNI__)
  if constexpr (kNarrowSums) return sums + widen(_mm256_maddubs_epi16(weights, inputs));
#endif
  return add_products(sums, weights, inputs);
}

inline Ints load_bytes(const int8_t* bytes) {
  return xsimd::bitwise_cast<int32_t>(Vector<int8_t>::load_unaligned(bytes));
}

inline int32_t load_quad(const int8_t* bytes) {
  int32_t four;
  __builtin_memcpy(&four, bytes, 4);
  return four;
}

// Returns the initial value of a lane's two 16-bit sums, so that the weights' zero point cancels
// over this block.
inline int32_t compute_narrow_offset(const int8_t* values) {
  constexpr int kLowerOffset = 1024;  // Keeps the lower sums positive, so that they do not carry.
  Ints sums(kLowerOffset);
  for (int i = 0; i < kBlock; i += 4 * kLanes)
    sums = add_products(sums, Ints(0x01010101), load_bytes(values + i));
  const uint32_t total = sum_lanes(sums);
  const uint32_t low = -kWeightZero * (total - kLowerOffset * kLanes),
                 high = -kWeightZero * (total >> 16);
  return high << 16 | (low & 0xffff);
}

}  // namespace
}  // namespace unflicker
