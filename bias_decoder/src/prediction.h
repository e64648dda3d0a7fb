// Everything that the search learns from the model about one target prefix.
#pragma once

#include <limits>

namespace unflicker {

constexpr int kNoToken = -1;

struct Candidate {
  int token;
  float log_prob;
};

constexpr Candidate kNoCandidate = {kNoToken, -std::numeric_limits<float>::infinity()};

struct Prediction {
  // Inputs, set by the search.
  int bias_token = kNoToken;   // Its probability is needed even if it is not among the best.
  int max_candidates = 0;      // 0 skips the output layer.
  bool is_exact = false;       // Compute every logit, even with an output screen.
  Candidate* best = nullptr;   // Room for `max_candidates` entries.
  float* attention = nullptr;  // If not null, receives the cross-attention on each source position.
  float* state = nullptr;      // If not null, receives the input of the output layer.

  // Outputs, set by the model.
  int candidate_count = 0;  // Entries of `best`: most probable first, ties to the lower token.
  float bias_log_prob = 0;
  float entropy = 0;
  float end_log_prob = 0;
  // Cross-attention on the last source word and on the end token, as a mean over heads and layers.
  float newest_attention = 0, end_attention = 0;
  float attention_distance = 0;  // Number of source tokens after the most attended one.
};

}  // namespace unflicker
