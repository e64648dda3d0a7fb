// The forward pass, with the scratch space and caches of one worker.
#pragma once

#include <vector>

#include "dense_attention.h"
#include "output_layer.h"
#include "screened_output_layer.h"

namespace unflicker {

// A slot holds every decoder layer's key and value, or SSRU cell, for one source or target
// position. Beams share positions by pointing at the same slots, so nothing is copied or reordered.
using Slot = float*;

struct Source {
  int length;                 // The number of encoder positions.
  std::vector<int> tokens;    // For a text model, including the end token.
  std::vector<float> frames;  // For an audio model: [length * kFramesPerPosition, mel_bins].
};

struct SourceRow {
  const Source* source;
  std::vector<Slot>* slots;  // Receives one per position. The caller releases them.
};

// Defines the attention features.
struct AttentionFeatureOptions {
  int prefix_tokens = 0;     // Length of the task prefix or language tag before the text.
  int last_word_tokens = 0;  // Length of the last word. 0 disables the features.
  int layer = 0;             // The decoder layer, counted from 1, or 0 for the mean of all.
};

struct TargetRow {
  int token;         // With kNoToken, the embedding is all zeros.
  const Slot* path;  // The slots of the prefix. This row fills the last one.
  int path_length;
  const std::vector<Slot>* source;
  const std::vector<int>* source_tokens;
  AttentionFeatureOptions attention_options;
  Prediction* prediction;

  bool needs_attention() const {
    return prediction->attention ||
           (attention_options.last_word_tokens && prediction->max_candidates);
  }
};

class Transformer {
 public:
  Transformer(const Model& model, const std::vector<bool>& is_suppressed, int end_token);

  Slot take_slot();
  void release(Slot slot) { free_slots_.push_back(slot); }

  void encode(const std::vector<SourceRow>& sentences, ThreadTeam& team);
  // A row may extend an earlier row of `rows`. Rows that request no candidates are removed.
  // Without a `screen`, every logit is exact.
  void predict(std::vector<TargetRow>& rows, const OutputScreen* screen, ThreadTeam& team);

 private:
  struct SentenceStart {
    int row, slot;  // Indices into a group of queries, and into `attended_slots_`.
  };

  void begin_pass(int rows, ThreadTeam& team);
  float* state(int row) { return &states_[size_t(row) * stride_]; }
  void embed(const Embeddings& embeddings, int token, float* row);
  void add_position(const Stack& stack, int position, float* row);
  void convolve(const Matrix& matrix, const float* frames, int frame_count, int channels,
                int frame_stride, int step, float* output);
  void encode_text(const std::vector<SourceRow>& sentences, ThreadTeam& team);
  void encode_audio(const SourceRow& utterance, ThreadTeam& team);
  void store_cross_keys_and_values();
  template <typename MakeRow>
  InputRows prepare_input(const Matrix& matrix, const float* rows, int stride, int count,
                          MakeRow make_row);
  InputRows normalize_input(const std::optional<Norm>& norm, const Matrix& matrix, int first,
                            int count);
  void multiply(const Matrix& matrix, const InputRows& x, OutputRows y);
  void project(const Sublayer& sublayer);
  void group_by_sentence(const Query* queries, int count);
  void attend(const Sublayer& sublayer, size_t offset, DistanceBias bias, int cross_layer = -1);
  void add_attention_output(const Sublayer& sublayer, const float* attended, int first, int count);
  bool is_alignment_head(int layer, int head) const;
  void feed_forward(const Sublayer& sublayer);
  void store_keys_and_values(const float* pairs, size_t stride, int first, int count,
                             size_t offset);
  void self_attention(const Sublayer& sublayer, size_t offset, DistanceBias bias);
  void cross_attention(int layer, size_t offset, const std::vector<TargetRow>& rows);
  void ssru(const Sublayer& sublayer, size_t offset, const std::vector<TargetRow>& rows);
  template <typename Predicate>
  void retain_rows(std::vector<TargetRow>& rows, Predicate is_retained);
  void report_attention(const TargetRow& row, float* attention) const;
  void score(const std::vector<TargetRow>& rows, const OutputScreen* screen);

  const Model& model_;
  const Architecture& architecture_;
  const Kernels& kernels_;
  const int stride_, attention_stride_;  // Padded widths of a state and of a key.
  // Attention is memory-bound, so int8 models store keys and values in 16 bits.
  const bool has_16bit_cache_;
  const int pair_size_;  // Size of one key and its value in a slot, in floats.
  OutputLayer output_layer_;
  ScreenedOutputLayer screened_output_layer_;

  Arena slot_arena_;
  std::vector<Slot> free_slots_;
  std::vector<float> sinusoids_;  // The table grows on demand.

  // The rest belongs to the current pass.
  ThreadTeam* team_ = nullptr;
  int rows_ = 0;
  AlignedFloats states_, projected_;          // All rows.
  AlignedFloats normed_, attended_, hidden_;  // One group of rows.
  QuantizedRows quantized_;
  std::vector<Query> queries_;
  std::vector<Slot> own_slots_;
  std::vector<SentenceStart> sentence_starts_;  // The last entry is the end of the group.
  std::vector<const float*> attended_slots_;
  std::vector<AlignedFloats> attention_weights_;  // One per thread.
  std::vector<AlignedFloats> source_attention_;   // One per row, summed over layers.
  std::vector<DenseAttention> dense_attention_;   // One per thread.
  std::vector<Prediction*> predictions_;
  std::vector<const std::vector<int>*> source_tokens_;
};

}  // namespace unflicker
