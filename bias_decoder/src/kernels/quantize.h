// Quantizes a row of activations or a column of weights to int8, with one scale.
//
// All instruction sets round identically, within two bounds that make AVX2's 16-bit arithmetic
// exact:
//  - Neighbours 2i and 2i+1 sum to at most 128, so their product with two unsigned bytes, at most
//    255 * 128, does not saturate.
//  - The 32 values of a block that enter one 16-bit sum have a norm below 181. By Cauchy-Schwarz
//    the sum is below 181^2 < 2^15, so wrapping on the way there is harmless.
#pragma once

#include "kernels/int8_dot.h"

namespace unflicker {
namespace {

constexpr float kMaxPairSum = 127;  // Rounding adds up to 1.
constexpr float kMaxNorm = 178;     // Rounding adds up to sqrt(32) / 2.

float compute_quantization_scale(const float* row, int size) {
  Floats largest_pair(0.f), largest_square(0.f), total(0.f);
  for (int block = 0; block < size; block += kBlock) {
    Floats squares(0.f), pairs(0.f);
    for (int i = 0; i < kBlock; i += kLanes) {
      const Floats values = load(row + block + i);
      pairs =
          xsimd::max(pairs, xsimd::max(xsimd::abs(add_partners<1>(values)), xsimd::abs(values)));
      squares = xsimd::fma(values, values, squares);
    }
    total += squares;
    largest_pair = xsimd::max(largest_pair, pairs);
    // Lanes that are two apart belong to different 16-bit sums, and all others are added up.
    squares = add_partners<8>(add_partners<4>(add_partners<1>(squares)));
    largest_square = xsimd::max(largest_square, squares);
  }
  const float by_pair = xsimd::reduce_max(largest_pair) / kMaxPairSum;
  const float by_norm = __builtin_sqrtf(xsimd::reduce_max(largest_square)) / kMaxNorm;
  const float step = by_pair > by_norm ? by_pair : by_norm;
  // A maximum loses NaN, which must reach the scores. Below 1e-15, the squares underflow.
  return (step > 1e-15f ? step : 1e-15f) + 0 * xsimd::reduce_add(total);
}

// Returns the initial value of a 32-bit sum, so that the weights' zero point cancels over the row.
inline int32_t compute_row_offset(const QuantizedBlock* blocks, int stride, int size) {
  Ints sums(0);
  for (int start = 0; start < size; start += kBlock, blocks += stride)
    for (int i = 0; i < kBlock; i += 4 * kLanes)
      sums += add_wide_products(Ints(0), Ints(0x01010101), load_bytes(blocks->values + i));
  return -kWeightZero * sum_lanes(sums);
}

float quantize(const float* row, int size, QuantizedBlock* blocks, int stride) {
  const float step = compute_quantization_scale(row, size);
  const Floats factor(1 / step);
  QuantizedBlock* block = blocks;
  for (int start = 0; start < size; start += kBlock, block += stride) {
    alignas(64) int32_t rounded[kBlock];
    for (int i = 0; i < kBlock; i += kLanes)
      xsimd::nearbyint_as_int(load(row + start + i) * factor).store_aligned(rounded + i);
    for (int i = 0; i < kBlock; ++i) block->values[i] = static_cast<int8_t>(rounded[i]);
    if constexpr (kNarrowSums) block->offset = compute_narrow_offset(block->values);
  }
  if constexpr (!kNarrowSums) blocks->offset = compute_row_offset(blocks, stride, size);
  return step;
}

}  // namespace
}  // namespace unflicker
