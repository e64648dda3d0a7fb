// The output layer, fused with the softmax and the choice of the best tokens.
#pragma once

#include <vector>

#include "model.h"
#include "softmax.h"
#include "thread_team.h"

namespace unflicker {

class OutputLayer {
 public:
  // Tokens marked in `is_suppressed` are never among the best, but keep their share of the softmax.
  OutputLayer(const Model& model, const std::vector<bool>& is_suppressed, int end_token);

  // Fills in a prediction for each row of `states`, the decoder's normalized output.
  void score(const InputRows& states, Prediction* const* predictions, ThreadTeam& team);

 private:
  // One per thread. Here Candidate::log_prob holds a logit.
  struct Part {
    std::vector<float> logits;
    std::vector<std::vector<Candidate>> best;  // One list per row.
  };

  void score_chunk(const InputRows& states, Prediction* const* predictions, int chunk, Part& part);
  void merge_chunks(int row, Prediction& prediction);

  const Model& model_;
  const std::vector<bool>& is_suppressed_;
  const int end_token_, chunks_;
  std::vector<Part> parts_;
  std::vector<PartialSoftmax> partials_;  // [rows, chunks_]
};

}  // namespace unflicker
