// The weights of an encoder-decoder transformer: read-only once loaded, and shared by all threads.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tensor_source.h"

namespace unflicker {

// An audio model's second convolution has this stride.
constexpr int kFramesPerPosition = 2;
constexpr int kConvolutionWidth = 3;
constexpr float kPaddingLogit = -1e30f;  // Keeps padding columns out of the softmax.

// Marian, T5, M2M-100 and Whisper differ only in these sizes and switches.
struct Architecture {
  int width = 0, heads = 0, head_width = 0;
  int encoder_layers = 0, decoder_layers = 0;
  int encoder_ffn_width = 0, decoder_ffn_width = 0;
  int source_vocabulary = 0, target_vocabulary = 0;
  // Embeddings with equal names are tied, and stored once.
  std::string source_embeddings, target_embeddings, output_weights;

  Activation activation = Activation::kRelu;
  bool gated = false;     // A second linear map multiplies the activation.
  bool ssru = false;      // An SSRU replaces the decoder's self-attention.
  bool pre_norm = false;  // Normalize each sublayer's input, not its residual sum.
  bool rms_norm = false;  // Do not subtract the mean.
  float norm_epsilon = 1e-6f;
  float embedding_scale = 1, attention_scale = 1;
  int first_position = 0;  // The sinusoidal position of the first token.
  // If not 0, self-attention has a relative position bias, and there are no position embeddings.
  int max_relative_distance = 0;
  // If not 0, the position embeddings are learned tables of these sizes.
  int source_positions = 0, target_positions = 0;
  // If not 0, the source is a log-mel spectrogram, which two convolutions embed.
  int mel_bins = 0;
  // The (layer, head) pairs whose cross-attention is reported, counted from 0. Empty means all.
  std::vector<std::pair<int, int>> alignment_heads;
};

// A token's embedding is mean + stddev * (its column). A few channels of real models are far larger
// than the rest, and would otherwise dominate the quantization range.
struct Embeddings {
  Matrix columns;
  std::vector<float> mean, stddev;
};

struct Sublayer {
  // This norm comes first. In a post-norm model it belongs to the sublayer before, if there is one.
  std::optional<Norm> norm;
  // The input map holds, side by side, the query, key and value of self-attention, the query of
  // cross-attention, the two maps of an SSRU, or the hidden layer and its gate.
  Matrix input;
  Matrix output;  // An SSRU has none.
};

struct Layer {
  Sublayer self, cross, feed_forward;  // An encoder has no cross-attention.
};

struct Stack {
  std::vector<Layer> layers;
  Norm last_norm;
  DistanceBias distance_bias;
  const float* positions = nullptr;  // [positions, width], if they are learned
};

class Model {
 public:
  // Throws std::invalid_argument if the sizes make no sense.
  Model(const Architecture& architecture, TensorSource& tensors, const Kernels& kernels,
        Precision precision);

  const Architecture architecture;
  const Kernels& kernels;
  const Precision precision;
  Embeddings source_embeddings, target_embeddings, output;
  // Each is a linear map of kConvolutionWidth concatenated frames.
  Matrix first_convolution, second_convolution;
  Stack encoder, decoder;
  std::vector<Matrix> cross_keys_and_values;  // One per decoder layer.

  // int8 embeddings are stored in Layout::kColumns, which is all that screening needs. The copy for
  // computing every logit is made on first use.
  const Matrix& get_packed_output() const;

 private:
  mutable Arena arena_;
  mutable std::once_flag output_packing_;
  mutable Matrix packed_output_;
};

}  // namespace unflicker
