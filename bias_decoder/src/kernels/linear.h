// Matrix products over packed weights, in tiles that fill the vector registers.
#pragma once

#include <utility>

#include "kernels/int8_dot.h"

namespace unflicker {
namespace {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kTileVectors = 4;  // 32 registers
#else
constexpr int kTileVectors = 2;  // 16 registers
#endif
constexpr int kTileRows = 6;
constexpr int kPanel = kTileVectors * kLanes;
constexpr int kStepBytes = kPanel * 4;  // Read by a tile per step, in either precision.

// With few rows the weights come from main memory. The tiles of one panel therefore divide the
// prefetching of the next, so that arithmetic and memory traffic overlap.
struct Prefetcher {
  uintptr_t address;
  int step;

  void advance() {
    UNFLICKER_UNROLL for (int line = 0; line < kStepBytes; line += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(address + line), 0, 2);
    address += step;
  }
};

struct Tile {
  int row, column;
  const void* panel;
};

inline void store(Floats values, const OutputRows& y, int row, int column) {
  float* address = y.values + size_t(row) * y.stride + column;
  if (y.store == Store::kRelu) values = xsimd::max(Floats(0.f), values);
  if (y.store == Store::kAdd) values += load(address);
  values.store_unaligned(address);
}

inline Floats dequantize(Ints total, float row_scale, const PackedColumns& w, int column) {
  const Floats scale = load(w.scales + column) * row_scale;
  return xsimd::fma(xsimd::to_float(total), scale, load(w.bias + column));
}

// Calls visit(row, vector) for each of a tile's sums, with constants. Indexed by loop variables,
// even of unrolled loops, the sums would be kept in memory as well as in registers.
template <int... kSums, typename Visit>
__attribute__((always_inline)) inline void for_each_sum(std::integer_sequence<int, kSums...>,
                                                        Visit visit) {
  (visit(std::integral_constant<int, kSums / kTileVectors>(),
         std::integral_constant<int, kSums % kTileVectors>()),
   ...);
}

#define UNFLICKER_EACH_SUM(statement)                                   \
  for_each_sum(std::make_integer_sequence<int, kRows * kTileVectors>(), \
               [&](auto r, auto v) __attribute__((always_inline)) { statement; })

template <int kRows>
struct Fp32Tile {
  static void run(const InputRows& x, const PackedColumns& w, const OutputRows& y, Tile tile,
                  Prefetcher prefetcher) {
    const float* weights = static_cast<const float*>(tile.panel);
    const size_t size = w.inputs, stride = x.stride;
    const float* inputs = x.values + tile.row * stride;
    Floats sums[kRows][kTileVectors];
    UNFLICKER_EACH_SUM(sums[r][v] = load(w.bias + tile.column + v * kLanes));
    for (size_t k = 0; k < size; ++k, weights += kPanel) {
      prefetcher.advance();
      UNFLICKER_EACH_SUM(sums[r][v] = xsimd::fma(Floats(inputs[r * stride + k]),
                                                 load(weights + v * kLanes), sums[r][v]));
    }
    UNFLICKER_EACH_SUM(store(sums[r][v], y, tile.row + r, tile.column + v * kLanes));
  }
};

template <int kRows>
struct Int8Tile {
  static void run(const InputRows& x, const PackedColumns& w, const OutputRows& y, Tile tile,
                  Prefetcher prefetcher) {
    const int32_t* weights = static_cast<const int32_t*>(tile.panel);
    const QuantizedBlock* rows = x.blocks + tile.row;
    const size_t blocks = w.inputs / kBlock, stride = x.count;
    Ints sums[kRows][kTileVectors], totals[kRows][kTileVectors];
    UNFLICKER_EACH_SUM(totals[r][v] = Ints(0); sums[r][v] = Ints(rows[r].offset));
    for (size_t block = 0; block < blocks; ++block, rows += stride) {
      if constexpr (kNarrowSums) UNFLICKER_EACH_SUM(sums[r][v] = Ints(rows[r].offset));
      _Pragma("GCC unroll 1") for (int k = 0; k < kBlock; k += 4, weights += kPanel) {
        prefetcher.advance();
        UNFLICKER_EACH_SUM(sums[r][v] =
                               add_products(sums[r][v], Ints::load_aligned(weights + v * kLanes),
                                            Ints(load_quad(rows[r].values + k))));
      }
      if constexpr (kNarrowSums) {
        UNFLICKER_EACH_SUM(totals[r][v] += widen(sums[r][v]));
        asm("" : "+m"(totals));  // The registers belong to `sums`.
      }
    }
    if constexpr (!kNarrowSums) UNFLICKER_EACH_SUM(totals[r][v] = sums[r][v]);
    // Copies cannot be changed by the stores, so the compiler need not read them again.
    const PackedColumns columns = w;
    const OutputRows out = y;
    const float* scales = x.scales + tile.row;
    UNFLICKER_EACH_SUM(store(dequantize(totals[r][v], scales[r], columns, tile.column + v * kLanes),
                             out, tile.row + r, tile.column + v * kLanes));
  }
};

template <template <int> class TileOf, int kWeightBytes>
void linear(const InputRows& x, const PackedColumns& w, const OutputRows& y) {
  using Run = void (*)(const InputRows&, const PackedColumns&, const OutputRows&, Tile, Prefetcher);
  static constexpr Run kRun[kTileRows] = {TileOf<1>::run, TileOf<2>::run, TileOf<3>::run,
                                          TileOf<4>::run, TileOf<5>::run, TileOf<6>::run};
  const size_t panel_bytes = size_t(w.inputs) * kPanel * kWeightBytes;
  const int tiles = (x.count + kTileRows - 1) / kTileRows;
  const int min_rows = x.count / tiles, larger_tile_count = x.count % tiles;
  const int prefetch_step = (kStepBytes + tiles - 1) / tiles;
  const size_t prefetch_bytes_per_tile = panel_bytes / tiles;
  const char* panel = static_cast<const char*>(w.panels);
  for (int column = 0; column < w.outputs; column += kPanel, panel += panel_bytes) {
    uintptr_t ahead = reinterpret_cast<uintptr_t>(panel) + panel_bytes;
    for (int tile = 0, row = 0; tile < tiles; ++tile, ahead += prefetch_bytes_per_tile) {
      const int rows = min_rows + (tile < larger_tile_count);
      kRun[rows - 1](x, w, y, {row, column, panel}, {ahead, prefetch_step});
      row += rows;
    }
  }
}

}  // namespace
}  // namespace unflicker
