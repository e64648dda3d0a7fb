#include "screened_output_layer.h"

namespace unflicker {
namespace {

// Rows per product with the estimator, whose results stay in the cache until they are screened.
constexpr int kRowGroup = 12;
// Rows share many candidates. All rows go through this many bytes of the output weights together,
// of which they read a small part that stays in the L2 cache.
constexpr int kWeightChunkBytes = 1 << 20;

// Estimates fall short of the logits that matter, so the tokens below `threshold` have more mass
// than they appear to. Returns the logarithm of the factor, for normal errors like those just above
// it.
float estimate_log_factor(const std::vector<float>& estimates, const std::vector<float>& logits,
                          float threshold) {
  constexpr float kSampleRange = 2, kPriorCount = 8;  // A small sample is shrunk toward no error.
  float count = kPriorCount, sum = 0, squares = 0;
  for (size_t i = 0; i < estimates.size(); ++i) {
    // A token that was added regardless of its estimate is exactly at the threshold.
    const float weight = (estimates[i] > threshold) & (estimates[i] < threshold + kSampleRange);
    const float error = weight * (logits[i] - estimates[i]);
    count += weight;
    sum += error;
    squares += error * error;
  }
  const float mean = sum / count, variance = squares / count - mean * mean;
  return mean + variance / 2;
}

}  // namespace

ScreenedOutputLayer::ScreenedOutputLayer(const Model& model, const std::vector<bool>& is_suppressed,
                                         int end_token)
    : model_(model),
      is_suppressed_(is_suppressed),
      end_token_(end_token),
      shares_vocabulary_(!model.architecture.mel_bins && model.architecture.source_embeddings ==
                                                             model.architecture.target_embeddings) {
}

void ScreenedOutputLayer::score(const InputRows& states, Prediction* const* predictions,
                                const std::vector<int>* const* source_tokens,
                                const OutputScreen& screen, ThreadTeam& team) {
  const Matrix &projection = screen.projection, &estimator = screen.estimator;
  const int rank = projection.outputs(), size = estimator.outputs();
  const int stride = size + 16;  // Keeps the rows out of one cache set.
  grow(coordinates_, size_t(states.count) * rank);
  projection.multiply(states, 0, rank, {coordinates_.data(), rank});
  allocate(states.count, screen, predictions[0]->max_candidates, team.size());
  for_row_groups(states.count, kRowGroup, [&](int first_row, int row_count) {
    grow(estimates_, size_t(row_count) * stride);
    const InputRows coordinates =
        estimator.input(&coordinates_[first_row * rank], rank, row_count, quantized_coordinates_);
    for (int row = 0; row < row_count; ++row)
      estimator.prepare_row(coordinates, row, quantized_coordinates_);
    team.parallel_for(size / kBlock, [&](int, int first, int end) {
      estimator.multiply(coordinates, first * kBlock, (end - first) * kBlock,
                         {&estimates_[first * kBlock], stride});
    });
    team.parallel_for(row_count, [&](int thread, int first, int end) {
      for (int row = first_row + first; row < first_row + end; ++row)
        select_candidates(&estimates_[size_t(row - first_row) * stride], screen, *predictions[row],
                          *source_tokens[row], scratch_[thread], rows_[row]);
    });
  });
  team.parallel_for(states.count, [&](int thread, int first, int end) {
    compute_logits(states, first, end);
    for (int row = first; row < end; ++row)
      fill_prediction(rows_[row], scratch_[thread], *predictions[row]);
  });
}

// The threads must not throw, so they get room for the worst case. Most of it is never touched.
void ScreenedOutputLayer::allocate(int row_count, const OutputScreen& screen, int best_count,
                                   int thread_count) {
  const int size = screen.estimator.outputs();
  grow(rows_, row_count);
  for (Row& row : rows_) {
    row.candidates.reserve(size);
    row.estimates.reserve(size);
    row.logits.reserve(size + kBlock);
  }
  grow(scratch_, thread_count);
  for (Scratch& scratch : scratch_) {
    grow(scratch.indices, size);
    grow(scratch.maxima, 4 * padded(screen.max_candidates));
    scratch.best.reserve(best_count);
  }
}

void ScreenedOutputLayer::select_candidates(float* estimates, const OutputScreen& screen,
                                            const Prediction& prediction,
                                            const std::vector<int>& source_tokens, Scratch& scratch,
                                            Row& row) const {
  const Kernels& kernels = model_.kernels;
  const int size = screen.estimator.outputs();
  const float threshold = prediction.is_exact
                              ? kPaddingLogit
                              : kernels.find_threshold(estimates, size, screen.max_candidates,
                                                       screen.logit_range, scratch.maxima.data());
  estimates[end_token_] = threshold;
  if (prediction.bias_token != kNoToken) estimates[prediction.bias_token] = threshold;
  if (shares_vocabulary_)
    for (int token : source_tokens) estimates[token] = threshold;
  const Selection selection =
      kernels.select_at_least(estimates, size, threshold, scratch.indices.data());
  row.candidates.assign(scratch.indices.begin(), scratch.indices.begin() + selection.count);
  row.estimates.resize(selection.count);
  for (int i = 0; i < selection.count; ++i) row.estimates[i] = estimates[row.candidates[i]];
  row.logits.clear();
  row.rest = selection.rest;
}

void ScreenedOutputLayer::compute_logits(const InputRows& states, int first_row, int end_row) {
  const Matrix& output = model_.output.columns;
  const int chunk_size = kWeightChunkBytes / output.inputs();
  for (int first_token = 0; first_token < output.outputs(); first_token += chunk_size) {
    for (int row = first_row; row < end_row; ++row) {
      const std::vector<int>& candidates = rows_[row].candidates;
      std::vector<float>& logits = rows_[row].logits;
      const size_t first = logits.size();
      logits.resize(
          std::lower_bound(candidates.begin(), candidates.end(), first_token + chunk_size) -
          candidates.begin());
      output.multiply_columns(states, row, candidates.data() + first, logits.size() - first,
                              logits.data() + first);
    }
  }
}

void ScreenedOutputLayer::fill_prediction(Row& row, Scratch& scratch,
                                          Prediction& prediction) const {
  std::vector<Candidate>& best = scratch.best;
  best.assign(prediction.max_candidates, kNoCandidate);
  for (size_t i = 0; i < row.candidates.size(); ++i) {
    const int token = row.candidates[i];
    const float logit = row.logits[i];
    if (token == prediction.bias_token) prediction.bias_log_prob = logit;
    if (token == end_token_) prediction.end_log_prob = logit;
    if (logit > best.back().log_prob && size_t(token) < is_suppressed_.size() &&
        !is_suppressed_[token])
      insert_candidate(best, {token, logit});
  }
  row.rest.max += estimate_log_factor(row.estimates, row.logits, row.rest.max);
  // The softmax needs at least one block, although a row of NaN has no candidates.
  row.logits.resize(padded(row.logits.size() + 1), kPaddingLogit);
  const PartialSoftmax partials[] = {
      model_.kernels.compute_partial_softmax(row.logits.data(), row.logits.size()), row.rest};
  normalize_prediction(merge_softmaxes(partials, 2), best, prediction);
}

}  // namespace unflicker
