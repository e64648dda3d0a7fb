// The GEMM bound of a model: the time of its matrix products alone.
#pragma once

#include "model.h"

namespace unflicker {

// Returns the minimum of a few timings of one pass with `rows` rows, through the decoder and the
// output layer or else through the encoder and the cross-attention keys.
double measure_gemm_seconds(const Model& model, int rows, bool decoder);

}  // namespace unflicker
