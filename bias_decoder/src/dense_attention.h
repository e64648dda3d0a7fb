// Unmasked attention of a long sequence to itself, computed as two matrix products per head.
//
// At hundreds of positions, as in audio, this is several times as fast as Kernels::attend.
#pragma once

#include "arena.h"
#include "kernels/kernels.h"

namespace unflicker {

// One head's view of `length` rows.
struct HeadRows {
  const float *queries, *keys, *values;
  size_t stride;
  float* output;
  size_t output_stride;
  int length, head_width;
  float scale;
};

// The scratch space of one thread.
class DenseAttention {
 public:
  void attend(const Kernels& kernels, const HeadRows& head);

 private:
  void pack(const HeadRows& head, int panel);

  AlignedFloats keys_, values_;  // Packed as the weights of an fp32 Matrix.
  AlignedFloats key_mask_, zeros_, scores_, output_;
};

}  // namespace unflicker
