#include "output_layer.h"

namespace unflicker {
namespace {

// The logits of a row are computed in chunks of this size. Each chunk is summed alone, so the way
// in which threads divide the chunks cannot change a bit.
constexpr int kChunk = 256;

}  // namespace

OutputLayer::OutputLayer(const Model& model, const std::vector<bool>& is_suppressed, int end_token)
    : model_(model),
      is_suppressed_(is_suppressed),
      end_token_(end_token),
      chunks_((model.output.columns.outputs() + kChunk - 1) / kChunk) {}

void OutputLayer::score(const InputRows& states, Prediction* const* predictions, ThreadTeam& team) {
  model_.get_packed_output();  // This may throw, which the threads must not.
  grow(partials_, size_t(states.count) * chunks_);
  parts_.resize(team.size());
  for (Part& part : parts_) {
    grow(part.logits, states.count * kChunk);
    grow(part.best, states.count);
    for (int r = 0; r < states.count; ++r)
      part.best[r].assign(predictions[r]->max_candidates, kNoCandidate);
  }
  team.parallel_for(chunks_, [&](int part, int first, int end) {
    for (int chunk = first; chunk < end; ++chunk)
      score_chunk(states, predictions, chunk, parts_[part]);
  });
  for (int r = 0; r < states.count; ++r) merge_chunks(r, *predictions[r]);
}

void OutputLayer::score_chunk(const InputRows& states, Prediction* const* predictions, int chunk,
                              Part& part) {
  const Matrix& output = model_.get_packed_output();
  const int first = chunk * kChunk, columns = std::min(kChunk, output.outputs() - first);
  const int tokens = std::min(columns, model_.architecture.target_vocabulary - first);
  output.multiply(states, first, columns, {part.logits.data(), kChunk});
  for (int r = 0; r < states.count; ++r) {
    const float* logits = &part.logits[r * kChunk];
    const auto copy_logit = [&](int token, float& logit) {
      if (token >= first && token < first + tokens) logit = logits[token - first];
    };
    copy_logit(predictions[r]->bias_token, predictions[r]->bias_log_prob);
    copy_logit(end_token_, predictions[r]->end_log_prob);
    const PartialSoftmax partial = model_.kernels.compute_partial_softmax(logits, columns);
    partials_[size_t(r) * chunks_ + chunk] = partial;
    std::vector<Candidate>& best = part.best[r];
    float worst = best.back().log_prob;
    for (int i = 0; i < tokens && partial.max > worst; ++i) {
      if (logits[i] > worst && !is_suppressed_[first + i]) {
        insert_candidate(best, {first + i, logits[i]});
        worst = best.back().log_prob;
      }
    }
  }
}

void OutputLayer::merge_chunks(int row, Prediction& p) {
  std::vector<Candidate>& best = parts_[0].best[row];
  for (size_t part = 1; part < parts_.size(); ++part)
    for (Candidate candidate : parts_[part].best[row])
      if (candidate.log_prob > best.back().log_prob) insert_candidate(best, candidate);
  normalize_prediction(merge_softmaxes(&partials_[size_t(row) * chunks_], chunks_), best, p);
}

}  // namespace unflicker
