#include "dense_attention.h"

namespace unflicker {
namespace {

constexpr int kQueryGroup = 24;  // Queries per product. Their scores stay in the L2 cache.

}  // namespace

void DenseAttention::pack(const HeadRows& head, int panel) {
  const size_t length = head.length, width = head.head_width;
  keys_.assign(padded(length) * width, 0);
  values_.assign(length * padded(width), 0);
  key_mask_.assign(padded(length), -1e30f);
  std::fill_n(key_mask_.begin(), length, 0);
  zeros_.resize(padded(width));
  for (size_t position = 0; position < length; ++position) {
    const size_t lane = position % panel;
    const float *key = head.keys + position * head.stride,
                *value = head.values + position * head.stride;
    for (size_t i = 0; i < width; ++i)
      keys_[(position - lane) * width + i * panel + lane] = key[i] * head.scale;
    for (size_t i = 0; i < width; i += panel)
      std::copy_n(value + i, std::min<size_t>(panel, width - i),
                  &values_[i * length + position * panel]);
  }
}

void DenseAttention::attend(const Kernels& kernels, const HeadRows& head) {
  pack(head, kernels.panel);
  const int length = padded(head.length), width = padded(head.head_width);
  const PackedColumns keys = {head.head_width, length, keys_.data(), nullptr, key_mask_.data()};
  const PackedColumns values = {head.length, width, values_.data(), nullptr, zeros_.data()};
  const int stride = length + 16;  // Keeps the rows out of one cache set.
  grow(scores_, kQueryGroup * stride);
  grow(output_, kQueryGroup * width);
  for (int first = 0; first < head.length; first += kQueryGroup) {
    const int count = std::min(kQueryGroup, head.length - first);
    kernels.linear_fp32({count, head.queries + first * head.stride, int(head.stride)}, keys,
                        {scores_.data(), stride});
    float sums[kQueryGroup];
    for (int row = 0; row < count; ++row)
      sums[row] = kernels.exponentiate(&scores_[row * stride], length);
    kernels.linear_fp32({count, scores_.data(), stride}, values, {output_.data(), width});
    for (int row = 0; row < count; ++row) {
      float* output = head.output + (first + row) * head.output_stride;
      const float factor = 1 / sums[row];
      for (int i = 0; i < head.head_width; ++i) output[i] = output_[row * width + i] * factor;
    }
  }
}

}  // namespace unflicker
