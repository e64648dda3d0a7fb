// One head's attention for several queries, over positions at arbitrary addresses.
#pragma once

#include "kernels/vector.h"

namespace unflicker {
namespace {

// Rounds values to their upper 16 bits, so that a pair of vectors shares the lanes of one. The
// first of the pair is rounded with the second's bits behind it, and so needs no mask when it is
// read.
void pack_16bit(const float* values, int size, float* packed) {
  const auto bits = [](Floats floats) { return xsimd::bitwise_cast<uint32_t>(floats); };
  for (int i = 0; i < size; i += 2 * kLanes, packed += kLanes) {
    const auto low = (bits(load(values + i + kLanes)) + 0x8000u) >> 16;
    // The tiny addend keeps the bits of a zero from wrapping below it.
    const auto high = (bits(load(values + i) + 1e-30f) + 0x8000u - low) & 0xffff0000u;
    xsimd::bitwise_cast<float>(high | low).store_unaligned(packed);
  }
}

// Returns vector `index` of the channels that start at `stored`.
template <bool kIs16Bit>
inline Floats load_cached_vector(const float* stored, int index) {
  if constexpr (!kIs16Bit) return load(stored + index * kLanes);
  const auto pair = xsimd::bitwise_cast<uint32_t>(load(stored + index / 2 * kLanes));
  return xsimd::bitwise_cast<float>(index % 2 ? pair << 16 : pair);
}

// With 16-bit keys and values the head width is a compile-time constant, so loops unroll.
template <int k16BitWidth>
class Head {
 public:
  Head(const Attention& attention, int index)
      : a_(attention),
        head_(index),
        keys_(a_.keys + index * stored_width()),
        values_(a_.values + index * stored_width()) {}

  void attend(const Query* queries, int count) const {
    for (int index = 0; index < count; ++index) {
      const Query& q = queries[index];
      if (!a_.is_prefetched) prefetch_next_head(q, index, count);
      const float factor = compute_weights(q);
      sum_values(q, factor);
      if (!q.weight_sums || !a_.accumulates_weights) continue;
      float* sums = q.weight_sums + head_ * padded(q.count);
      for (int j = 0; j < q.count; j += kLanes)
        xsimd::fma(load(a_.weights + j), Floats(factor), load(sums + j)).store_unaligned(sums + j);
    }
  }

 private:
  static constexpr bool kIs16Bit = k16BitWidth > 0;

  int width() const { return kIs16Bit ? k16BitWidth : a_.head_width; }
  int stored_width() const { return kIs16Bit ? width() / 2 : width(); }

  // The `query_count` queries divide the positions among themselves.
  void prefetch_next_head(const Query& q, int query_index, int query_count) const {
    for (int j = query_index; j < q.count; j += query_count) {
      for (int i = stored_width(); i < 2 * stored_width(); i += 16) {
        __builtin_prefetch(q.positions[j] + keys_ + i, 0, 2);
        __builtin_prefetch(q.positions[j] + values_ + i, 0, 2);
      }
    }
  }

  // Each call prefetches kBlock floats.
  void prefetch_next_sentence() const {
    AttentionPrefetch& p = *a_.prefetch;
    if (p.position == p.end) return;
    UNFLICKER_UNROLL for (int i = 0; i < kBlock; i += 16)
      __builtin_prefetch(*p.position + a_.keys + p.offset + i, 0, 2);
    p.offset += kBlock;
    if (p.offset < p.size) return;
    p.offset = 0;
    ++p.position;
  }

  // Multiplies the query with kLanes keys from `first` on. Lanes past the end repeat position 0.
  Floats multiply_keys(const Query& q, int first) const {
    const float* query = q.values + head_ * width();
    const float* keys[kLanes];
    Floats sums[kLanes];
    const auto add = [&](int j, int v) {
      sums[j] =
          xsimd::fma(load(query + v * kLanes), load_cached_vector<kIs16Bit>(keys[j], v), sums[j]);
    };
    UNFLICKER_UNROLL for (int j = 0; j < kLanes; ++j) {
      const int inside = (first + j - q.count) >> 31;  // A mask, to avoid a branch.
      keys[j] = q.positions[(first + j) & inside] + keys_;
      sums[j] = Floats(0.f);
      if constexpr (kIs16Bit) {
        UNFLICKER_UNROLL for (int v = 0; v < k16BitWidth / kLanes; ++v)
          add(j, v);
      }
    }
    for (int v = 0; !kIs16Bit && v < width() / kLanes; ++v) {
      UNFLICKER_UNROLL for (int j = 0; j < kLanes; ++j)
        add(j, v);
    }
    Floats products = sum_each(sums);
    for (int i = width() / kLanes * kLanes; i < width(); ++i) {
      float column[kLanes];
      for (int j = 0; j < kLanes; ++j) column[j] = keys[j][i];
      products = xsimd::fma(Floats(query[i]), load(column), products);
    }
    return products;
  }

  // Writes the softmax terms to the scratch space, and returns their normalization factor.
  float compute_weights(const Query& q) const {
    const Floats masked_score(-1e30f);
    Floats largest = masked_score, sum(0.f);
    for (int first = 0; first < q.count; first += kLanes) {
      prefetch_next_sentence();
      Floats scores = multiply_keys(q, first) * a_.scale;
      if (a_.bias.values) {
        const int distance = first - q.position, reach = a_.bias.reach;
        const int within_reach = distance < -reach ? -reach : distance > reach ? reach : distance;
        scores += load(a_.bias.values + head_ * a_.bias.stride + within_reach);
      }
      scores =
          xsimd::select(get_lane_indices() < Floats(float(q.count - first)), scores, masked_score);
      scores.store_unaligned(a_.weights + first);
      largest = xsimd::max(largest, scores);
    }
    const Floats max(xsimd::reduce_max(largest)), lowest(kLowestExponent);
    for (int j = 0; j < q.count; j += kLanes) {
      const Floats term = softmax_exp(xsimd::max(load(a_.weights + j) - max, lowest));
      term.store_unaligned(a_.weights + j);
      sum += term;
    }
    return 1 / xsimd::reduce_add(sum);
  }

  // Sums kVectors vectors of weighted values, from `channel` on, and returns the next channel.
  template <int kVectors>
  int sum_value_vectors(const Query& q, float factor, int channel) const {
    Floats sums[kVectors];
    UNFLICKER_UNROLL for (int v = 0; v < kVectors; ++v)
      sums[v] = Floats(0.f);
    for (int j = 0; j < q.count; ++j) {
      const float* value = q.positions[j] + values_ + channel;
      if (j % 4 == 0) prefetch_next_sentence();
      UNFLICKER_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] =
            xsimd::fma(Floats(a_.weights[j]), load_cached_vector<kIs16Bit>(value, v), sums[v]);
      }
    }
    UNFLICKER_UNROLL for (int v = 0; v < kVectors; ++v) {
      (sums[v] * factor).store_unaligned(q.output + head_ * width() + channel + v * kLanes);
    }
    return channel + kVectors * kLanes;
  }

  void sum_values(const Query& q, float factor) const {
    int channel = 0;
    if constexpr (kIs16Bit) channel = sum_value_vectors<k16BitWidth / kLanes>(q, factor, 0);
    while (channel + 4 * kLanes <= width()) channel = sum_value_vectors<4>(q, factor, channel);
    while (channel + 2 * kLanes <= width()) channel = sum_value_vectors<2>(q, factor, channel);
    while (channel + kLanes <= width()) channel = sum_value_vectors<1>(q, factor, channel);
    for (; channel < width(); ++channel) {
      float sum = 0;
      for (int j = 0; j < q.count; ++j) sum += a_.weights[j] * q.positions[j][values_ + channel];
      q.output[head_ * width() + channel] = sum * factor;
    }
  }

  const Attention a_;
  const int head_;
  const size_t keys_, values_;
};

void attend(const Attention& attention, int head, const Query* queries, int count) {
  if (!attention.is_16bit)
    Head<0>(attention, head).attend(queries, count);
  else if (attention.head_width == 32)
    Head<32>(attention, head).attend(queries, count);
  else
    Head<64>(attention, head).attend(queries, count);
}

}  // namespace
}  // namespace unflicker
