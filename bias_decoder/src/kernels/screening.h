// The kernels of output-layer screening: selecting candidates, and computing their exact logits.
#pragma once

#include "kernels/quantize.h"
#include "kernels/rowwise.h"

namespace unflicker {
namespace {

void multiply_columns(const InputRows& x, int row, const PackedColumns& w, const int* columns,
                      int count, float* y) {
  constexpr int kPrefetchDistance = 8, kStep = 4 * kLanes;
  const int8_t* weights = static_cast<const int8_t*>(w.panels);
  const int size = w.inputs, stride = x.count,
            offset = compute_row_offset(x.blocks + row, stride, size);
  for (int index = 0; index < count; ++index) {
    const int column = columns[index];
    const int8_t* column_weights = weights + size_t(column) * size;
    const int next = columns[index + kPrefetchDistance < count ? index + kPrefetchDistance : index];
    const int8_t* next_weights = weights + size_t(next) * size;
    const QuantizedBlock* block = x.blocks + row;
    Ints sums(0);
    for (int start = 0; start < size; start += kBlock, block += stride) {
      __builtin_prefetch(next_weights + start);
      UNFLICKER_UNROLL for (int i = 0; i < kBlock; i += kStep)
        sums = add_wide_products(sums, load_bytes(column_weights + start + i),
                                 load_bytes(block->values + i));
    }
    y[index] =
        float(sum_lanes(sums) + offset) * (w.scales[column] * x.scales[row]) + w.bias[column];
  }
}

// The threshold comes from the maxima of groups, which are few and mostly hold one large value
// each. A group is strided over the vocabulary, because frequent tokens have neighbouring ids.
float find_threshold(const float* values, int size, int count, float logit_range, float* maxima) {
  constexpr int kBisections = 10;
  const int group_count = 4 * padded(count) < size ? 4 * padded(count) : size;
  for (int group = 0; group < group_count; group += kLanes)
    load(values + group).store_unaligned(maxima + group);
  for (int start = group_count; start < size; start += group_count) {
    const int end = size - start < group_count ? size - start : group_count;
    for (int i = 0; i < end; i += kLanes)
      xsimd::max(load(maxima + i), load(values + start + i)).store_unaligned(maxima + i);
  }
  const auto has_enough_values = [=](float threshold) {
    Ints reached(0);
    for (int i = 0; i < group_count; i += kLanes)
      reached = xsimd::incr_if(
          reached, xsimd::batch_bool_cast<int32_t>(load(maxima + i) >= Floats(threshold)));
    return sum_lanes(reached) >= count;
  };
  float high = find_maximum(maxima, group_count), low = high - logit_range;
  if (!has_enough_values(low)) return low;
  for (int step = 0; step < kBisections; ++step) {
    const float middle = (low + high) / 2;
    (has_enough_values(middle) ? low : high) = middle;
  }
  return low;
}

// exp(x) for kLowestExponent <= x <= 0, within 4% (Schraudolph, 1999). The bits of a float are
// nearly linear in its logarithm.
inline Floats approximate_exp(Floats x) {
  constexpr float kBitsPerNat = (1 << 23) * 1.44269504f, kBitsOfOne = (1 << 23) * 126.94f;
  return xsimd::bitwise_cast<float>(
      xsimd::nearbyint_as_int(xsimd::fma(x, Floats(kBitsPerNat), Floats(kBitsOfOne))));
}

Selection select_at_least(const float* values, int size, float threshold, int* indices) {
  int count = 0;
  Floats sum(0.f), weighted(0.f);
  for (int start = 0; start < size; start += kBlock) {
    uint64_t mask = 0;
    Floats block_sum(0.f), block_weighted(0.f);
    UNFLICKER_UNROLL for (int i = 0; i < kBlock; i += kLanes) {
      const Floats difference = load(values + start + i) - threshold;
      const auto is_selected = difference >= Floats(0.f);
      mask |= is_selected.mask() << i;
      const Floats exponent = xsimd::max(difference, Floats(kLowestExponent));
      const Floats term = xsimd::select(is_selected, Floats(0.f), approximate_exp(exponent));
      block_sum += term;
      block_weighted = xsimd::fma(term, exponent, block_weighted);
    }
    sum += block_sum;
    weighted += block_weighted;
    for (; mask; mask &= mask - 1) indices[count++] = start + __builtin_ctzll(mask);
  }
  return {count, {threshold, xsimd::reduce_add(sum), xsimd::reduce_add(weighted)}};
}

}  // namespace
}  // namespace unflicker
