// Guesses the next target token from the model's recent predictions after the same one or two
// tokens.
//
// Hypotheses repeat each other's words, and those of the previous update. A correct guess saves a
// pass over the weights, and no guess can change a result.
#pragma once

#include <cstdint>
#include <vector>

#include "prediction.h"

namespace unflicker {

class SuccessorCache {
 public:
  void record(int previous_token, int token, Candidate successor) {
    for (uint32_t key : {compute_key(previous_token, token), compute_key(kNoToken, token)})
      entries_[key >> (32 - kIndexBits)] = {key, successor};
  }

  // Returns kNoCandidate if `token` is not cached.
  Candidate guess_successor(int previous_token, int token) const {
    for (uint32_t key : {compute_key(previous_token, token), compute_key(kNoToken, token)})
      if (const Entry& entry = entries_[key >> (32 - kIndexBits)]; entry.key == key)
        return entry.successor;
    return kNoCandidate;
  }

 private:
  static constexpr int kIndexBits = 14;

  struct Entry {
    uint32_t key = 0;
    Candidate successor = kNoCandidate;
  };

  // Fibonacci hashing, whose upper bits are the best.
  static uint32_t compute_key(uint32_t previous_token, uint32_t token) {
    constexpr uint32_t kMultiplier = 0x9e3779b1;
    return (previous_token * kMultiplier + token) * kMultiplier;
  }

  std::vector<Entry> entries_ = std::vector<Entry>(1 << kIndexBits);
};

}  // namespace unflicker
