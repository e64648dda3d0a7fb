// The int8 product for rows that come from a ReLU. It reads only the weights of nonzero inputs.
// Its sums are integers, so the result is bit-identical to that of the dense tiles.
#pragma once

#include "kernels/linear.h"

namespace unflicker {
namespace {

SparseRow list_nonzeros(const QuantizedBlock* blocks, int stride, int size, SparseQuad* quads) {
  using Bytes = Vector<int8_t>;
  unsigned count = 0;
  const auto append = [&](int input, int8_t value) {
    quads[count / 4].offsets[count % 4] = input * kBlock;
    quads[count / 4].values[count % 4] = value;
    ++count;
  };
  for (int start = 0; start < size; start += kBlock, blocks += stride) {
    uint64_t mask = 0;
    for (int i = 0; i < kBlock; i += Bytes::size)
      mask |= (Bytes::load_unaligned(blocks->values + i) > Bytes(0)).mask() << i;
    for (; mask; mask &= mask - 1)
      append(start + __builtin_ctzll(mask), blocks->values[__builtin_ctzll(mask)]);
  }
  while (count % 4) append(0, 0);
  return {quads, int(count / 4)};
}

// Adds the products of one quad with 4 * kLanes columns to sums[0] to sums[3].
__attribute__((always_inline)) inline void add_quad_products(const SparseQuad& quad,
                                                             const int8_t* weights, Ints* sums) {
  const auto load_weights = [&](int i) { return load_bytes(weights + quad.offsets[i]); };
  const auto [low01, high01] = interleave<int8_t>(load_weights(0), load_weights(1));
  const auto [low23, high23] = interleave<int8_t>(load_weights(2), load_weights(3));
  const auto [first, second] = interleave<int16_t>(low01, low23);
  const auto [third, fourth] = interleave<int16_t>(high01, high23);
  // The inputs are 0 to 127, so they can be the unsigned operand, and a pair cannot saturate.
  const Ints inputs(load_quad(quad.values));
  sums[0] = add_wide_products(sums[0], inputs, first);
  sums[1] = add_wide_products(sums[1], inputs, second);
  sums[2] = add_wide_products(sums[2], inputs, third);
  sums[3] = add_wide_products(sums[3], inputs, fourth);
}

// The product prefetches the next panel while it reads one. If it needs many of the cache lines, it
// prefetches all in order, which main memory delivers faster. Returns the bytes to advance for each
// nonzero value then, and otherwise 0.
int compute_prefetch_step(const InputRows& x, int inputs) {
  int value_count = 0;
  for (int row = 0; row < x.count; ++row) value_count += 4 * x.sparse[row].count;
  if (value_count <= inputs / 2) return 0;
  return value_count <= inputs ? kBlock : inputs * kBlock / value_count + 1;
}

void linear_sparse(const InputRows& x, const PackedColumns& w, const OutputRows& y) {
  constexpr int kVectors = kBlock / kLanes;
  const size_t panel_bytes = size_t(w.inputs) * kBlock;
  const int prefetch_step = compute_prefetch_step(x, w.inputs);
  const int8_t* panel = static_cast<const int8_t*>(w.panels);
  for (int column = 0; column < w.outputs; column += kBlock, panel += panel_bytes) {
    uintptr_t ahead =
        reinterpret_cast<uintptr_t>(panel) + (column + kBlock < w.outputs ? panel_bytes : 0);
    for (int row = 0; row < x.count; ++row) {
      const SparseRow sparse = x.sparse[row];
      Ints sums[kVectors];
      UNFLICKER_UNROLL for (int v = 0; v < kVectors; ++v)
        sums[v] = Ints(0);
      for (const SparseQuad* quad = sparse.quads; quad < sparse.quads + sparse.count; ++quad) {
        UNFLICKER_UNROLL for (int i = 0; i < 4; ++i, ahead += prefetch_step) {
          const uintptr_t address = prefetch_step ? ahead : ahead + quad->offsets[i];
          __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
        }
        UNFLICKER_UNROLL for (int v = 0; v < kVectors; v += 4)
          add_quad_products(*quad, panel + v * kLanes, sums + v);
      }
      UNFLICKER_UNROLL for (int v = 0; v < kVectors; ++v)
        store(dequantize(sums[v], x.scales[row], w, column + v * kLanes), y, row,
              column + v * kLanes);
    }
  }
}

}  // namespace
}  // namespace unflicker
