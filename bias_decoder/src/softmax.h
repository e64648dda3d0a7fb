// Turns logits, which were computed in parts, into a Prediction.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/kernels.h"
#include "prediction.h"

namespace unflicker {

// Replaces the worst entry. A tie goes to the candidate that was inserted first.
inline void insert_candidate(std::vector<Candidate>& best, Candidate candidate) {
  size_t index = best.size() - 1;
  for (; index > 0 && best[index - 1].log_prob < candidate.log_prob; --index)
    best[index] = best[index - 1];
  best[index] = candidate;
}

inline PartialSoftmax merge_softmaxes(const PartialSoftmax* partials, int count) {
  PartialSoftmax merged = {partials[0].max, 0, 0};
  for (int i = 1; i < count; ++i) merged.max = std::max(merged.max, partials[i].max);
  for (const PartialSoftmax* partial = partials; partial < partials + count; ++partial) {
    const float shift = std::max(partial->max - merged.max, kLowestExponent),
                factor = std::exp(shift);
    merged.sum += partial->sum * factor;
    merged.weighted += (partial->weighted + shift * partial->sum) * factor;
  }
  return merged;
}

// Converts the logits in `best` and `prediction` to log-probabilities.
inline void normalize_prediction(PartialSoftmax softmax, const std::vector<Candidate>& best,
                                 Prediction& prediction) {
  const float log_sum = std::log(softmax.sum);
  const auto to_log_prob = [&](float logit) { return (logit - softmax.max) - log_sum; };
  prediction.bias_log_prob = to_log_prob(prediction.bias_log_prob);
  prediction.end_log_prob = to_log_prob(prediction.end_log_prob);
  prediction.entropy = log_sum - softmax.weighted / softmax.sum;
  for (auto [token, logit] : best)
    if (token != kNoToken)
      prediction.best[prediction.candidate_count++] = {token, to_log_prob(logit)};
}

}  // namespace unflicker
