// The output layer with exact logits only for the candidates that an OutputScreen selects.
#pragma once

#include <vector>

#include "output_screen.h"
#include "softmax.h"
#include "thread_team.h"

namespace unflicker {

class ScreenedOutputLayer {
 public:
  ScreenedOutputLayer(const Model& model, const std::vector<bool>& is_suppressed, int end_token);

  // As OutputLayer::score(). The end token and the bias token are always candidates. So are the
  // tokens of each row's source, which a translation may copy.
  void score(const InputRows& states, Prediction* const* predictions,
             const std::vector<int>* const* source_tokens, const OutputScreen& screen,
             ThreadTeam& team);

 private:
  struct Row {
    std::vector<int> candidates;   // In increasing order.
    std::vector<float> estimates;  // Of the candidates.
    std::vector<float> logits;     // Of the first candidates, as far as they are computed.
    PartialSoftmax rest;           // The estimate for all other tokens. Its `max` is the threshold.
  };
  struct Scratch {
    std::vector<int> indices;
    std::vector<float> maxima;
    std::vector<Candidate> best;  // Here Candidate::log_prob holds a logit.
  };

  void allocate(int row_count, const OutputScreen& screen, int best_count, int thread_count);
  void select_candidates(float* estimates, const OutputScreen& screen, const Prediction& prediction,
                         const std::vector<int>& source_tokens, Scratch& scratch, Row& row) const;
  void compute_logits(const InputRows& states, int first_row, int end_row);
  void fill_prediction(Row& row, Scratch& scratch, Prediction& prediction) const;

  const Model& model_;
  const std::vector<bool>& is_suppressed_;
  const int end_token_;
  const bool shares_vocabulary_;
  AlignedFloats coordinates_, estimates_;
  QuantizedRows quantized_coordinates_;
  std::vector<Row> rows_;
  std::vector<Scratch> scratch_;  // One per thread.
};

}  // namespace unflicker
