// A low-rank estimate of the output layer, which selects the tokens whose exact logits are needed.
// output_screening.py calibrates it.
#pragma once

#include "model.h"

namespace unflicker {

class OutputScreen {
 public:
  // Reads "projection" [rank, width] and "estimator" [vocabulary, rank], each a weight and a bias.
  // Throws std::invalid_argument unless `model` is int8 and the sizes fit it.
  OutputScreen(const Model& model, TensorSource& tensors, int rank, int max_candidates,
               float logit_range);

  const Model& model;
  // The candidates are the tokens whose estimates are within `logit_range` nats of the largest, up
  // to about `max_candidates` of them.
  const int max_candidates;
  const float logit_range;
  Matrix projection;  // From a decoder state to its coordinates.
  Matrix estimator;   // From those coordinates to the estimated logits.

 private:
  Arena arena_;
};

}  // namespace unflicker
