#include "output_screen.h"

#include <stdexcept>

namespace unflicker {

OutputScreen::OutputScreen(const Model& model, TensorSource& tensors, int rank, int max_candidates,
                           float logit_range)
    : model(model), max_candidates(max_candidates), logit_range(logit_range) {
  const int width = model.architecture.width, vocabulary = model.architecture.target_vocabulary;
  if (model.precision != Precision::kInt8 || rank < 1 || rank > width || max_candidates < 1 ||
      max_candidates > vocabulary || !(logit_range > 0))
    throw std::invalid_argument("the output screen does not fit the model");
  projection = load_linear(tensors, model.kernels, Precision::kFp32, arena_, "", {"projection"},
                           width, rank);
  estimator = load_linear(tensors, model.kernels, Precision::kInt8, arena_, "", {"estimator"}, rank,
                          vocabulary);
  std::fill(estimator.bias() + vocabulary, estimator.bias() + estimator.outputs(), kPaddingLogit);
}

}  // namespace unflicker
