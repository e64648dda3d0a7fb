#include "model.h"

#include <cmath>
#include <map>
#include <stdexcept>

namespace unflicker {
namespace {

class Loader {
 public:
  Loader(const Model& model, TensorSource& tensors, Arena& arena)
      : kernels_(model.kernels),
        a_(model.architecture),
        tensors_(tensors),
        precision_(model.precision),
        arena_(arena) {}

  Embeddings load_embeddings(const std::string& name, int vocabulary) {
    auto [entry, is_new] = embeddings_.try_emplace({name, vocabulary});
    Embeddings& table = entry->second;
    if (!is_new) return table;
    measure_channels(name, vocabulary, table);
    table.columns = Matrix(kernels_, precision_, a_.width, vocabulary, arena_, Layout::kColumns);
    std::vector<float> standardized;
    tensors_.for_each_block(name, vocabulary, a_.width, [&](int first, const DenseWeights& block) {
      standardized.resize(size_t(block.outputs) * a_.width);
      float* value = standardized.data();
      for (int token = 0; token < block.outputs; ++token)
        for (int i = 0; i < a_.width; ++i)
          *value++ = (block.at(i, token) - table.mean[i]) / table.stddev[i];
      table.columns.set_columns(first, {standardized.data(), a_.width, block.outputs, 1, a_.width});
    });
    return table;
  }

  Matrix load_linear(const std::string& prefix, const std::vector<std::string>& parts, int inputs,
                     int outputs, Layout layout = Layout::kPanels) {
    return unflicker::load_linear(tensors_, kernels_, precision_, arena_, prefix, parts, inputs,
                                  outputs, layout);
  }

  Stack load_stack(const std::string& name, int layers, int hidden) {
    const bool is_decoder = name == "decoder";
    const int attention = a_.heads * a_.head_width;
    Stack stack;
    for (int index = 0; index < layers; ++index) {
      const std::string prefix = name + "." + std::to_string(index) + ".";
      Layer& layer = stack.layers.emplace_back();
      if (is_decoder && a_.ssru)
        layer.self = {load_preceding_norm(prefix + "ssru."),
                      load_linear(prefix + "ssru.", {"input", "gate"}, a_.width, a_.width),
                      {}};
      else
        layer.self = load_sublayer(prefix + "self.", {"query", "key", "value"}, attention);
      if (is_decoder) layer.cross = load_sublayer(prefix + "cross.", {"query"}, attention);
      const bool is_sparse = a_.activation == Activation::kRelu;
      layer.feed_forward = a_.gated ? load_sublayer(prefix + "ffn.", {"input", "gate"}, hidden)
                                    : load_sublayer(prefix + "ffn.", {"input"}, hidden,
                                                    is_sparse ? Layout::kSparse : Layout::kPanels);
    }
    stack.last_norm = a_.pre_norm ? load_norm(name + ".") : *std::exchange(pending_norm_, {});
    if (a_.max_relative_distance) stack.distance_bias = load_distance_bias(name + ".distances");
    if (const int count = is_decoder ? a_.target_positions : a_.source_positions)
      stack.positions = load_positions(name + ".positions", count);
    return stack;
  }

 private:
  void measure_channels(const std::string& name, int vocabulary, Embeddings& table) {
    constexpr int kSamples = 16, kTokensInSample = 64;
    std::vector<double> sums(a_.width), squares(a_.width);
    int count = 0;
    for (int sample = 0; sample < kSamples; ++sample) {
      const int first = vocabulary * sample / kSamples;
      const DenseWeights block = tensors_.read(name, vocabulary, a_.width, first,
                                               std::min(kTokensInSample, vocabulary - first));
      for (int token = 0; token < block.outputs; ++token, ++count) {
        for (int i = 0; i < a_.width; ++i) {
          sums[i] += block.at(i, token);
          squares[i] += double(block.at(i, token)) * block.at(i, token);
        }
      }
    }
    for (int i = 0; i < a_.width; ++i) {
      const double mean = sums[i] / count;
      table.mean.push_back(mean);
      table.stddev.push_back(std::sqrt(std::max(0., squares[i] / count - mean * mean)));
    }
    // A channel that is almost constant in the sample may vary outside it.
    std::vector<float> sorted = table.stddev;
    std::sort(sorted.begin(), sorted.end());
    const float floor = sorted[a_.width / 2] / 100;
    for (float& stddev : table.stddev) stddev = floor > 0 ? std::max(stddev, floor) : 1;
  }

  Norm load_norm(const std::string& prefix) {
    const auto row = [&](const char* part) {
      return tensors_.read_row(prefix + part, a_.width, arena_.allocate<float>(padded(a_.width)));
    };
    return {row("norm.weight"), row("norm.bias"), a_.width, !a_.rms_norm, a_.norm_epsilon};
  }

  std::optional<Norm> load_preceding_norm(const std::string& prefix) {
    return a_.pre_norm ? load_norm(prefix) : std::exchange(pending_norm_, load_norm(prefix));
  }

  Sublayer load_sublayer(const std::string& prefix, const std::vector<std::string>& inputs,
                         int inner, Layout output_layout = Layout::kPanels) {
    return {load_preceding_norm(prefix), load_linear(prefix, inputs, a_.width, inner),
            load_linear(prefix, {"output"}, inner, a_.width, output_layout)};
  }

  const float* load_positions(const std::string& name, int count) {
    const DenseWeights table = tensors_.read(name, count, a_.width, 0, count);
    float* values = arena_.allocate<float>(size_t(count) * a_.width);
    for (size_t position = 0; position < size_t(count); ++position)
      for (int i = 0; i < a_.width; ++i) values[position * a_.width + i] = table.at(i, position);
    return values;
  }

  DistanceBias load_distance_bias(const std::string& name) {
    const int max_distance = a_.max_relative_distance, reach = max_distance + kBlock,
              stride = 2 * reach + kBlock;
    const DenseWeights read = tensors_.read(name, a_.heads, 2 * max_distance + 1, 0, a_.heads);
    float* values = arena_.allocate<float>(size_t(a_.heads) * stride);
    for (size_t head = 0; head < size_t(a_.heads); ++head)
      for (int i = 0; i < stride; ++i)
        values[head * stride + i] = read.at(std::clamp(i - kBlock, 0, 2 * max_distance), head);
    return {values + reach, reach, stride};
  }

  const Kernels& kernels_;
  const Architecture& a_;
  TensorSource& tensors_;
  const Precision precision_;
  Arena& arena_;
  std::map<std::pair<std::string, int>, Embeddings> embeddings_;
  std::optional<Norm> pending_norm_;
};

void check_architecture(const Architecture& a) {
  constexpr int kMaxWidth = 1 << 15;  // Keeps the 32-bit sums of int8 products from overflowing.
  constexpr int kMaxVocabulary = 1 << 24;
  const auto require = [](const char* size, int value, int low, int high) {
    if (value < low || value > high)
      throw std::invalid_argument(std::string(size) + " is " + std::to_string(value) +
                                  "; expected " + std::to_string(low) + " to " +
                                  std::to_string(high));
  };
  require("the width", a.width, 4, kMaxWidth);
  require("the number of heads", a.heads, 1, a.width);
  require("the width of a head", a.head_width, 1, kMaxWidth / a.heads);
  require("the maximum relative distance", a.max_relative_distance, 0, kMaxWidth);
  for (int width : {a.encoder_ffn_width, a.decoder_ffn_width})
    require("the feed-forward width", width, 1, kMaxWidth);
  for (int layers : {a.encoder_layers, a.decoder_layers}) require("the depth", layers, 1, 1000);
  for (int size : {a.source_vocabulary, a.target_vocabulary})
    require("the size of the vocabulary", size, 2, kMaxVocabulary);
  require("the number of mel bins", a.mel_bins, 0, kMaxWidth / kConvolutionWidth);
  require("the number of source positions", a.source_positions, a.mel_bins > 0,
          a.mel_bins ? kMaxWidth : 0);
  require("the number of target positions", a.target_positions, 0, kMaxWidth);
  for (auto [layer, head] : a.alignment_heads) {
    require("an alignment layer", layer, 0, a.decoder_layers - 1);
    require("an alignment head", head, 0, a.heads - 1);
  }
  if (a.width % 2) throw std::invalid_argument("the width must be even");
  if (a.ssru && a.heads * a.head_width != a.width)
    throw std::invalid_argument("with an SSRU, heads * head_width must equal the width");
}

}  // namespace

Model::Model(const Architecture& a, TensorSource& tensors, const Kernels& kernels,
             Precision precision)
    : architecture(a), kernels(kernels), precision(precision) {
  check_architecture(a);
  Loader loader(*this, tensors, arena_);
  // The largest tensors come first, while the least memory is in use.
  if (!a.mel_bins)
    source_embeddings = loader.load_embeddings(a.source_embeddings, a.source_vocabulary);
  target_embeddings = loader.load_embeddings(a.target_embeddings, a.target_vocabulary);
  output = loader.load_embeddings(a.output_weights, a.target_vocabulary);
  Matrix& logits = output.columns;
  std::fill_n(logits.bias(), logits.outputs(), kPaddingLogit);
  tensors.read_row("output.bias", a.target_vocabulary, logits.bias());

  if (a.mel_bins) {
    first_convolution =
        loader.load_linear("convolution.", {"1"}, kConvolutionWidth * a.mel_bins, a.width);
    second_convolution =
        loader.load_linear("convolution.", {"2"}, kConvolutionWidth * a.width, a.width);
  }
  encoder = loader.load_stack("encoder", a.encoder_layers, a.encoder_ffn_width);
  for (int index = 0; index < a.decoder_layers; ++index)
    cross_keys_and_values.push_back(
        loader.load_linear("decoder." + std::to_string(index) + ".cross.", {"key", "value"},
                           a.width, a.heads * a.head_width));
  decoder = loader.load_stack("decoder", a.decoder_layers, a.decoder_ffn_width);
}

const Matrix& Model::get_packed_output() const {
  std::call_once(output_packing_, [this] { packed_output_ = output.columns.to_panels(arena_); });
  return packed_output_;
}

}  // namespace unflicker
