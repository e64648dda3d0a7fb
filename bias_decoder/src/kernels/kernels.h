// The arithmetic of the decoder, as one table of functions per instruction set.
//
// Every kernel computes a row from that row alone and in a fixed order. That is why a translation
// does not depend on batch, order, thread count or draft.
#pragma once

#include <cstddef>
#include <cstdint>

namespace unflicker {

// Rows are stored zero-padded to whole blocks, so kernels need no remainder loops.
constexpr int kBlock = 64;

struct QuantizedBlock {
  int8_t values[kBlock];
  // Cancels the zero point of the packed weights: for the block where sums are narrow, and
  // otherwise for the whole row, in its first block.
  int32_t offset;
};

// Four nonzero values of a quantized row, which one instruction multiplies.
struct SparseQuad {
  int8_t values[4];
  uint32_t offsets[4];  // Of each value's weights within a panel, in bytes.
};

// The nonzero values of a row, padded with zeros to whole quads.
struct SparseRow {
  const SparseQuad* quads;
  int count;
};

// The input of a matrix product. fp32 reads `values`, and int8 reads what follows them.
struct InputRows {
  int count;
  const float* values;  // [count, stride]
  int stride;
  const QuantizedBlock* blocks = nullptr;  // [inputs / kBlock, count]
  const float* scales = nullptr;           // [count]
  const SparseRow* sparse = nullptr;       // [count], for the sparse product
};

// A packed matrix's columns are stored in panels of Kernels::panel columns. A panel is [inputs,
// panel] floats, or [inputs / 4, panel, 4] bytes. For the sparse product, it is [inputs, kBlock]
// signed bytes, with the columns in the order of get_sparse_position().
struct PackedColumns {
  int inputs, outputs;  // Whole blocks, except that fp32 takes any number of inputs.
  const void* panels;
  const float* scales;  // [outputs], int8 only
  const float* bias;    // [outputs]
};

enum class Store { kPlain, kRelu, kAdd };

struct OutputRows {
  float* values;
  int stride;
  Store store = Store::kPlain;
};

struct Norm {
  const float* scale;
  const float* bias;
  int width;
  bool subtracts_mean;
  float epsilon;
};

// A key d positions after the query gets values[head * stride + d] added to its score. The
// values are constant over the last block before `reach` on either side, and one block beyond.
struct DistanceBias {
  const float* values = nullptr;
  int reach = 0, stride = 0;
};

// One row attends to `count` positions.
struct Query {
  const float* values;  // [heads, head_width]
  const float* const* positions;
  int count;
  int position;                  // The query's own position, for the bias.
  float* output;                 // [heads, head_width]
  float* weight_sums = nullptr;  // [heads, padded(count)]; if not null, accumulates the weights.
};

// Keys and values may be stored in 16 bits if their heads have one of the two usual widths.
static constexpr bool supports_16bit_cache(int head_width) {
  return head_width == 32 || head_width == 64;
}

// Keys and values come from main memory. While one sentence is attended to, the kernel prefetches
// those of the next, at an even rate and in the order of their addresses.
struct AttentionPrefetch {
  const float *const *position, *const *end;
  int size;        // Of a position's keys and values, in floats. It is a multiple of kBlock.
  int offset = 0;  // Within the current position.
};

struct Attention {
  size_t keys, values;  // Offsets from a position's address, in floats.
  bool is_16bit;
  int head_width;
  float scale;
  DistanceBias bias;
  float* weights;  // Scratch space for padded(count) floats.
  AttentionPrefetch* prefetch;
  bool is_prefetched = false;       // Whether the previous sentence prefetched this one.
  bool accumulates_weights = true;  // If false, Query::weight_sums is ignored.
};

// Softmax terms stop here: lower ones add nothing, and would make slow denormal products.
constexpr float kLowestExponent = -60;

// With z = logit - max, `sum` adds up exp(z), and `weighted` adds up z exp(z) for the entropy.
struct PartialSoftmax {
  float max, sum, weighted;
};

struct Selection {
  int count;
  PartialSoftmax rest;  // Of the values that were not selected, within 4%.
};

enum class Activation { kRelu, kSwish, kGelu, kSigmoidGelu, kTanhGelu };

struct Kernels {
  const char* name;
  int lanes;        // 32-bit lanes per vector.
  int panel;        // Columns per panel of packed weights.
  int weight_zero;  // The zero point of packed weights.

  // Writes block b of the row to blocks[b * stride] and returns the scale.
  float (*quantize)(const float* row, int size, QuantizedBlock* blocks, int stride);
  // The row must have no negative value.
  SparseRow (*list_nonzeros)(const QuantizedBlock* blocks, int stride, int size, SparseQuad* quads);
  // y = x w + bias
  void (*linear_fp32)(const InputRows& x, const PackedColumns& w, const OutputRows& y);
  void (*linear_int8)(const InputRows& x, const PackedColumns& w, const OutputRows& y);
  void (*linear_sparse)(const InputRows& x, const PackedColumns& w, const OutputRows& y);
  // y[i] = x[row] w[columns[i]] + bias[columns[i]], with `w` in panels of one column.
  void (*multiply_columns)(const InputRows& x, int row, const PackedColumns& w, const int* columns,
                           int count, float* y);
  // Returns the largest value minus `logit_range`, or else a higher threshold that at least `count`
  // values reach. `scratch` has room for 4 * padded(count).
  float (*find_threshold)(const float* values, int size, int count, float logit_range,
                          float* scratch);
  // Lists the indices of the values that reach `threshold`, in increasing order.
  Selection (*select_at_least)(const float* values, int size, float threshold, int* indices);
  // `normed` may be the row itself.
  void (*normalize)(const Norm& norm, const float* row, float* normed);
  // values = activation(values) * gate, where a null gate stands for 1
  void (*activate)(Activation activation, float* values, const float* gate, int size);
  // cell = f * previous + (1 - f) * input with f = sigmoid(gate); state += relu(cell)
  void (*ssru)(const float* input, const float* gate, const float* previous, int size, float* cell,
               float* state);
  void (*pack_16bit)(const float* values, int size, float* packed);
  // Fastest when the queries share most of their positions, which then stay in the L1 cache.
  void (*attend)(const Attention& attention, int head, const Query* queries, int count);
  PartialSoftmax (*compute_partial_softmax)(const float* logits, int size);
  // values = exp(values - their maximum). Returns their sum.
  float (*exponentiate)(float* values, int size);
};

// Internal linkage keeps a copy compiled for one instruction set from being called on another.
static constexpr int padded(int size) { return (size + kBlock - 1) / kBlock * kBlock; }

// Returns the index of `column` within a row of a sparse panel. The sparse product interleaves
// within 128-bit groups, which then puts the columns back in order.
static constexpr int get_sparse_position(int column, int lanes) {
  const int vector = column / lanes % 4, lane = column % lanes;
  return column / (4 * lanes) * (4 * lanes) + lane / 4 * 16 + vector * 4 + lane % 4;
}

}  // namespace unflicker
