// The vector types of the instruction set being compiled.
#pragma once

#include <utility>
#include <xsimd/xsimd.hpp>

#include "kernels/kernels.h"

#ifdef __SANITIZE_ADDRESS__
#define UNFLICKER_UNROLL  // Unrolled loops with checks take minutes to compile.
#else
#define UNFLICKER_UNROLL _Pragma("GCC unroll 16")
#endif

// Every kernel header has an unnamed namespace, so that the linker cannot merge instruction sets.
namespace unflicker {
namespace {

#if defined(__AVXVNNI__) && !defined(__AVX512F__)
using InstructionSet =
    xsimd::fma3<xsimd::avx2>;  // xsimd's own choice here has no fused multiply-add.
#else
using InstructionSet = xsimd::default_arch;
#endif
template <typename T>
using Vector = xsimd::batch<T, InstructionSet>;
using Floats = Vector<float>;
using Ints = Vector<int32_t>;
constexpr int kLanes = Floats::size;

inline Floats load(const float* values) { return Floats::load_unaligned(values); }

inline Floats get_lane_indices() {
  static constexpr float kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers);
}

// Element i of the result is element get_index(i) of `first` followed by `second`. The compiler
// finds the cheapest instructions, whereas xsimd would always permute across 128-bit groups.
template <typename Element, typename Batch, typename GetIndex, int... kIndex>
inline Batch shuffle(Batch first, Batch second, GetIndex get_index,
                     std::integer_sequence<int, kIndex...>) {
  typedef Element Elements __attribute__((vector_size(sizeof(Batch))));
  const Elements a = Elements(first.data), b = Elements(second.data);
#ifdef __clang__
  return decltype(first.data)(__builtin_shufflevector(a, b, get_index(kIndex)...));
#else
  return decltype(first.data)(__builtin_shuffle(a, b, Elements{Element(get_index(kIndex))...}));
#endif
}

template <typename Element, typename Batch, typename GetIndex>
inline Batch shuffle(Batch first, Batch second, GetIndex get_index) {
  return shuffle<Element>(first, second, get_index,
                          std::make_integer_sequence<int, sizeof(Batch) / sizeof(Element)>());
}

// Adds lane i ^ kDistance to each lane i.
template <int kDistance, typename Batch>
inline Batch add_partners(Batch values) {
  if constexpr (kDistance >= kLanes) return values;
  return values + shuffle<int32_t>(values, values, [](int i) { return (i ^ kDistance) % kLanes; });
}

// xsimd::reduce_add() would use a horizontal addition, which is slow.
inline int32_t sum_lanes(Ints values) {
  return add_partners<1>(add_partners<2>(add_partners<4>(add_partners<8>(values)))).get(0);
}

// Interleaves the lower halves of each 128-bit group of two vectors, and the upper halves.
template <typename Element>
inline std::pair<Ints, Ints> interleave(Ints first, Ints second) {
  constexpr int kSize = sizeof(Ints) / sizeof(Element), kGroup = 16 / sizeof(Element);
  constexpr auto get_lower = [](int i) { return i - i % kGroup + i % kGroup / 2 + i % 2 * kSize; };
  return {shuffle<Element>(first, second, get_lower),
          shuffle<Element>(first, second, [=](int i) { return get_lower(i) + kGroup / 2; })};
}

// Lane j of the result is the sum of vectors[j]. Each step halves the number of vectors.
template <int kDistance = 1>
inline Floats sum_each(Floats* vectors) {
  // Within 128 bits, the even and odd lanes of two vectors take one instruction each.
  constexpr auto get_even = [](int i) {
    if (kDistance < 4) return i - i % 4 + i % 2 * 2 + i % 4 / 2 * kLanes;
    return i & kDistance ? i - kDistance + kLanes : i;
  };
  constexpr auto get_odd = [=](int i) { return get_even(i) + (kDistance < 4 ? 1 : kDistance); };
  UNFLICKER_UNROLL for (int j = 0; j < kLanes / kDistance / 2; ++j) {
    const Floats first = vectors[2 * j], second = vectors[2 * j + 1];
    vectors[j] =
        shuffle<int32_t>(first, second, get_even) + shuffle<int32_t>(first, second, get_odd);
  }
  if constexpr (2 * kDistance < kLanes) return sum_each<2 * kDistance>(vectors);
  return vectors[0];
}

// exp(x) for kLowestExponent <= x <= 0, within 3e-7 of its value. It needs none of the range
// checks of a general exp, which matters because it runs once per vocabulary entry per row.
__attribute__((always_inline)) inline Floats softmax_exp(Floats x) {
  const Floats rounder(12582912.f);  // 1.5 * 2^23: adding it leaves an integer in the low bits.
  const Floats shifted = xsimd::fma(x, Floats(1.44269504f), rounder);
  const Floats rest = xsimd::fnma(shifted - rounder, Floats(0.69314718f), x);
  Floats power(8.29031e-3f);
  for (float coefficient : {4.189793e-2f, 0.16667636f, 0.4999915f, 0.9999997f, 1.f})
    power = xsimd::fma(power, rest, Floats(coefficient));
  const Ints exponent = xsimd::bitwise_cast<int32_t>(shifted) << 23;
  return xsimd::bitwise_cast<float>(xsimd::bitwise_cast<int32_t>(power) + exponent);
}

}  // namespace
}  // namespace unflicker
