#include "transformer.h"

#include <cmath>
#include <numeric>

namespace unflicker {
namespace {

constexpr int kRowGroup = 96;  // Rows per product. They stay in the L2 cache.

}  // namespace

Transformer::Transformer(const Model& model, const std::vector<bool>& is_suppressed, int end_token)
    : model_(model),
      architecture_(model.architecture),
      kernels_(model.kernels),
      stride_(padded(architecture_.width)),
      attention_stride_(padded(architecture_.heads * architecture_.head_width)),
      has_16bit_cache_(model.precision == Precision::kInt8 &&
                       supports_16bit_cache(architecture_.head_width)),
      pair_size_(has_16bit_cache_ ? attention_stride_ : 2 * attention_stride_),
      output_layer_(model, is_suppressed, end_token),
      screened_output_layer_(model, is_suppressed, end_token),
      normed_(kRowGroup * stride_),
      attended_(kRowGroup * attention_stride_) {}

Slot Transformer::take_slot() {
  if (free_slots_.empty()) {
    constexpr int kStagger = 64;  // Keeps the same channel of all slots out of one cache set.
    const size_t layers = architecture_.decoder_layers;
    return slot_arena_.allocate<float>(layers * pair_size_ + kStagger);
  }
  const Slot slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void Transformer::begin_pass(int rows, ThreadTeam& team) {
  team_ = &team;
  rows_ = rows;
  grow(states_, size_t(rows) * stride_);
  grow(projected_, size_t(rows) * 3 * attention_stride_);
  queries_.resize(rows);
  own_slots_.resize(rows);
}

void Transformer::embed(const Embeddings& embeddings, int token, float* row) {
  std::fill_n(row, stride_, 0.f);
  if (token == kNoToken) return;
  embeddings.columns.get_column(token, row);
  for (int i = 0; i < architecture_.width; ++i)
    row[i] = (embeddings.mean[i] + embeddings.stddev[i] * row[i]) * architecture_.embedding_scale;
}

void Transformer::add_position(const Stack& stack, int position, float* row) {
  const int width = architecture_.width, half = width / 2;
  if (architecture_.max_relative_distance) return;
  for (int p = sinusoids_.size() / width; !stack.positions && p <= position; ++p) {
    sinusoids_.resize(size_t(p + 1) * width);
    for (int i = 0; i < half; ++i) {
      const double angle = (p + architecture_.first_position) * std::pow(1e-4, i / (half - 1.));
      sinusoids_[size_t(p) * width + i] = std::sin(angle);
      sinusoids_[size_t(p) * width + half + i] = std::cos(angle);
    }
  }
  const float* table = stack.positions ? stack.positions : sinusoids_.data();
  for (int i = 0; i < width; ++i) row[i] += table[size_t(position) * width + i];
}

// Calls make_row(row) to fill each row, and quantizes the rows if `matrix` is int8.
template <typename MakeRow>
InputRows Transformer::prepare_input(const Matrix& matrix, const float* rows, int stride, int count,
                                     MakeRow make_row) {
  const InputRows input = matrix.input(rows, stride, count, quantized_);
  team_->parallel_for(count, [&](int, int first, int end) {
    for (int row = first; row < end; ++row) {
      make_row(row);
      matrix.prepare_row(input, row, quantized_);
    }
  });
  return input;
}

// A post-norm model keeps the normalised states. A pre-norm model only feeds them to the sublayer.
InputRows Transformer::normalize_input(const std::optional<Norm>& norm, const Matrix& matrix,
                                       int first, int count) {
  float* normed = architecture_.pre_norm ? normed_.data() : state(first);
  return prepare_input(matrix, normed, stride_, count, [&](int row) {
    if (norm) kernels_.normalize(*norm, state(first + row), normed + row * stride_);
  });
}

void Transformer::multiply(const Matrix& matrix, const InputRows& x, OutputRows y) {
  team_->parallel_for(matrix.outputs() / kBlock, [&](int, int first, int end) {
    matrix.multiply(x, first * kBlock, (end - first) * kBlock,
                    {y.values + first * kBlock, y.stride, y.store});
  });
}

void Transformer::project(const Sublayer& sublayer) {
  const int size = sublayer.input.outputs();
  for_row_groups(rows_, kRowGroup, [&](size_t first, int count) {
    multiply(sublayer.input, normalize_input(sublayer.norm, sublayer.input, first, count),
             {&projected_[first * size], size});
  });
}

bool Transformer::is_alignment_head(int layer, int head) const {
  const auto& heads = architecture_.alignment_heads;
  return heads.empty() || std::count(heads.begin(), heads.end(), std::pair(layer, head));
}

void Transformer::add_attention_output(const Sublayer& sublayer, const float* attended, int first,
                                       int count) {
  multiply(sublayer.output,
           prepare_input(sublayer.output, attended, attention_stride_, count, [](int) {}),
           {state(first), stride_, Store::kAdd});
}

// Lists the slots that each sentence attends to, except those shared with the previous row.
void Transformer::group_by_sentence(const Query* queries, int count) {
  sentence_starts_.clear();
  attended_slots_.clear();
  for (int row = 0; row < count; ++row) {
    const Query &query = queries[row], &previous = queries[row ? row - 1 : 0];
    int shared = row ? std::min(query.count, previous.count) : 0;
    while (shared && query.positions[shared - 1] != previous.positions[shared - 1]) --shared;
    if (!shared) sentence_starts_.push_back({row, int(attended_slots_.size())});
    attended_slots_.insert(attended_slots_.end(), query.positions + shared,
                           query.positions + query.count);
  }
  sentence_starts_.push_back({count, int(attended_slots_.size())});
}

// The caller has set the positions of each query.
void Transformer::attend(const Sublayer& sublayer, size_t offset, DistanceBias bias,
                         int cross_layer) {
  const Architecture& a = architecture_;
  int max_length = 0;
  for (int row = 0; row < rows_; ++row) max_length = std::max(max_length, queries_[row].count);
  grow(attention_weights_, team_->size());
  for (auto& weights : attention_weights_) grow(weights, padded(max_length));

  for_row_groups(rows_, kRowGroup, [&](size_t first, int count) {
    Query* queries = &queries_[first];
    for (int row = 0; row < count; ++row) {
      queries[row].values = &projected_[(first + row) * sublayer.input.outputs()];
      queries[row].output = &attended_[row * attention_stride_];
    }
    group_by_sentence(queries, count);
    team_->parallel_for(a.heads, [&](int thread, int first_head, int end_head) {
      AttentionPrefetch prefetch;
      Attention attention = {offset,
                             offset + pair_size_ / 2,
                             has_16bit_cache_,
                             a.head_width,
                             a.attention_scale,
                             bias,
                             attention_weights_[thread].data(),
                             &prefetch};
      // The rows of one sentence go through each head together.
      for (size_t i = 0; i + 1 < sentence_starts_.size(); ++i) {
        const SentenceStart start = sentence_starts_[i], next = sentence_starts_[i + 1];
        const bool prefetches = i + 2 < sentence_starts_.size() && team_->size() == 1;
        prefetch = {attended_slots_.data() + next.slot,
                    attended_slots_.data() + (prefetches ? sentence_starts_[i + 2] : next).slot,
                    pair_size_};
        for (int head = first_head; head < end_head; ++head) {
          attention.accumulates_weights = is_alignment_head(cross_layer, head);
          kernels_.attend(attention, head, queries + start.row, next.row - start.row);
        }
        attention.is_prefetched = prefetches && prefetch.position == prefetch.end;
      }
    });
    add_attention_output(sublayer, attended_.data(), first, count);
  });
}

void Transformer::feed_forward(const Sublayer& sublayer) {
  const Architecture& a = architecture_;
  const int stride = sublayer.input.outputs(), size = sublayer.output.inputs();
  const bool fused = a.activation == Activation::kRelu && !a.gated;
  for_row_groups(rows_, kRowGroup, [&](int first, int count) {
    grow(hidden_, size_t(count) * stride);
    multiply(sublayer.input, normalize_input(sublayer.norm, sublayer.input, first, count),
             {hidden_.data(), stride, fused ? Store::kRelu : Store::kPlain});
    const auto activate = [&](int row) {
      float* values = &hidden_[row * stride];
      if (!fused) kernels_.activate(a.activation, values, a.gated ? values + size : nullptr, size);
    };
    multiply(sublayer.output,
             prepare_input(sublayer.output, hidden_.data(), stride, count, activate),
             {state(first), stride_, Store::kAdd});
  });
}

// Stores the keys and values of `count` rows in their own slots.
void Transformer::store_keys_and_values(const float* pairs, size_t stride, int first, int count,
                                        size_t offset) {
  team_->parallel_for(count, [&](int, int first_row, int end_row) {
    for (int row = first_row; row < end_row; ++row) {
      float* destination = own_slots_[first + row] + offset;
      if (has_16bit_cache_)
        kernels_.pack_16bit(pairs + row * stride, 2 * attention_stride_, destination);
      else
        std::copy_n(pairs + row * stride, pair_size_, destination);
    }
  });
}

void Transformer::self_attention(const Sublayer& sublayer, size_t offset, DistanceBias bias) {
  project(sublayer);
  store_keys_and_values(&projected_[attention_stride_], 3 * attention_stride_, 0, rows_, offset);
  attend(sublayer, offset, bias);
}

void Transformer::encode(const std::vector<SourceRow>& sources, ThreadTeam& team) {
  if (!architecture_.mel_bins) return encode_text(sources, team);
  for (const SourceRow& utterance : sources) encode_audio(utterance, team);
}

void Transformer::encode_text(const std::vector<SourceRow>& sentences, ThreadTeam& team) {
  int rows = 0;
  for (const SourceRow& sentence : sentences) rows += sentence.source->length;
  begin_pass(rows, team);
  int row = 0;
  for (const SourceRow& sentence : sentences) {
    const int length = sentence.source->length;
    for (int i = 0; i < length; ++i, ++row) {
      embed(model_.source_embeddings, sentence.source->tokens[i], state(row));
      add_position(model_.encoder, i, state(row));
      own_slots_[row] = sentence.slots->emplace_back(take_slot());
      queries_[row] = {{}, &own_slots_[row - i], length, i, {}};
    }
  }
  // The encoder layers reuse the start of the slots, which cross-attention keys then overwrite.
  for (const Layer& layer : model_.encoder.layers) {
    self_attention(layer.self, 0, model_.encoder.distance_bias);
    feed_forward(layer.feed_forward);
  }
  store_cross_keys_and_values();
}

// output[t] = gelu(matrix(frames[t * step - 1], frames[t * step], frames[t * step + 1])), with
// zeros beyond either end.
void Transformer::convolve(const Matrix& matrix, const float* frames, int frame_count, int channels,
                           int frame_stride, int step, float* output) {
  const int size = matrix.inputs();
  for_row_groups(frame_count / step, kRowGroup, [&](int first, int count) {
    grow(hidden_, size_t(count) * size);
    const auto concatenate_frames = [&](int row) {
      float* window = &hidden_[row * size];
      std::fill_n(window, size, 0.f);
      for (int i = 0; i < kConvolutionWidth; ++i) {
        const int frame = (first + row) * step + i - kConvolutionWidth / 2;
        if (frame >= 0 && frame < frame_count)
          std::copy_n(frames + size_t(frame) * frame_stride, channels, window + i * channels);
      }
    };
    float* rows = output + size_t(first) * stride_;
    multiply(matrix, prepare_input(matrix, hidden_.data(), size, count, concatenate_frames),
             {rows, stride_});
    kernels_.activate(architecture_.activation, rows, nullptr, count * stride_);
  });
}

void Transformer::encode_audio(const SourceRow& utterance, ThreadTeam& team) {
  const Architecture& a = architecture_;
  const int length = utterance.source->length, frame_count = length * kFramesPerPosition;
  begin_pass(length, team);
  grow(projected_, size_t(frame_count) * stride_);
  convolve(model_.first_convolution, utterance.source->frames.data(), frame_count, a.mel_bins,
           a.mel_bins, 1, projected_.data());
  convolve(model_.second_convolution, projected_.data(), frame_count, a.width, stride_,
           kFramesPerPosition, state(0));
  for (int row = 0; row < length; ++row) {
    add_position(model_.encoder, row, state(row));
    own_slots_[row] = utterance.slots->emplace_back(take_slot());
  }
  const size_t stride = attention_stride_;
  grow(attended_, length * stride);
  grow(dense_attention_, team.size());
  for (const Layer& layer : model_.encoder.layers) {
    project(layer.self);
    team.parallel_for(a.heads, [&](int thread, int first_head, int end_head) {
      for (int head = first_head; head < end_head; ++head) {
        const float* queries = &projected_[head * a.head_width];
        dense_attention_[thread].attend(
            kernels_,
            {queries, queries + stride, queries + 2 * stride, 3 * stride,
             &attended_[head * a.head_width], stride, length, a.head_width, a.attention_scale});
      }
    });
    for_row_groups(length, kRowGroup, [&](int first, int count) {
      add_attention_output(layer.self, &attended_[first * stride], first, count);
    });
    feed_forward(layer.feed_forward);
  }
  store_cross_keys_and_values();
}

void Transformer::store_cross_keys_and_values() {
  const std::vector<Matrix>& maps = model_.cross_keys_and_values;
  for_row_groups(rows_, kRowGroup, [&](int first, int count) {
    const InputRows memory = normalize_input(model_.encoder.last_norm, maps[0], first, count);
    for (size_t layer = 0; layer < maps.size(); ++layer) {
      multiply(maps[layer], memory, {projected_.data(), 2 * attention_stride_});
      store_keys_and_values(projected_.data(), 2 * attention_stride_, first, count,
                            layer * pair_size_);
    }
  });
}

void Transformer::cross_attention(int layer, size_t offset, const std::vector<TargetRow>& rows) {
  const Sublayer& sublayer = model_.decoder.layers[layer].cross;
  project(sublayer);
  for (int r = 0; r < rows_; ++r) {
    const int reported_layer = rows[r].attention_options.layer;
    const bool is_reported =
        rows[r].needs_attention() && (!reported_layer || reported_layer == layer + 1);
    float* sums = is_reported ? source_attention_[r].data() : nullptr;
    queries_[r] = {{}, rows[r].source->data(), int(rows[r].source->size()), 0, {}, sums};
  }
  attend(sublayer, offset, {}, layer);
}

void Transformer::ssru(const Sublayer& sublayer, size_t offset,
                       const std::vector<TargetRow>& rows) {
  project(sublayer);
  for (size_t r = 0; r < rows.size(); ++r) {
    const Slot* own = rows[r].path + rows[r].path_length - 1;
    const float* input = &projected_[r * 2 * stride_];
    kernels_.ssru(input, input + stride_, own == rows[r].path ? nullptr : own[-1] + offset, stride_,
                  *own + offset, state(r));
  }
}

void Transformer::predict(std::vector<TargetRow>& rows, const OutputScreen* screen,
                          ThreadTeam& team) {
  begin_pass(rows.size(), team);
  grow(source_attention_, rows_);
  for (int r = 0; r < rows_; ++r) {
    embed(model_.target_embeddings, rows[r].token, state(r));
    add_position(model_.decoder, rows[r].path_length - 1, state(r));
    own_slots_[r] = rows[r].path[rows[r].path_length - 1];
    if (rows[r].needs_attention())
      source_attention_[r].assign(architecture_.heads * padded(rows[r].source->size()), 0);
  }
  const int layer_count = architecture_.decoder_layers;
  for (int index = 0; index < layer_count; ++index) {
    const Layer& layer = model_.decoder.layers[index];
    const size_t offset = size_t(index) * pair_size_;
    for (int r = 0; r < rows_; ++r)
      queries_[r] = {{}, rows[r].path, rows[r].path_length, rows[r].path_length - 1, {}};
    if (architecture_.ssru)
      ssru(layer.self, offset, rows);
    else
      self_attention(layer.self, offset, model_.decoder.distance_bias);
    // A row before a forced token is needed only to fill its slot, or for its attention.
    if (index == layer_count - 1)
      retain_rows(rows, [](const Prediction& p) { return p.max_candidates || p.attention; });
    cross_attention(index, offset, rows);
    feed_forward(layer.feed_forward);
  }
  for (int r = 0; r < rows_; ++r)
    if (rows[r].needs_attention()) report_attention(rows[r], source_attention_[r].data());
  retain_rows(rows, [](const Prediction& p) { return p.max_candidates > 0; });
  score(rows, screen);
}

template <typename Predicate>
void Transformer::retain_rows(std::vector<TargetRow>& rows, Predicate is_retained) {
  rows_ = 0;
  for (int r = 0; r < int(rows.size()); ++r) {
    if (!is_retained(*rows[r].prediction)) continue;
    if (r != rows_) {
      std::copy_n(state(r), stride_, state(rows_));
      std::swap(source_attention_[rows_], source_attention_[r]);
      rows[rows_] = rows[r];
    }
    ++rows_;
  }
  rows.resize(rows_);
}

void Transformer::report_attention(const TargetRow& row, float* attention) const {
  const int length = row.source->size();
  for (int head = 1; head < architecture_.heads; ++head)
    for (int i = 0; i < length; ++i) attention[i] += attention[head * padded(length) + i];
  const Architecture& a = architecture_;
  const int layers = row.attention_options.layer ? 1 : a.decoder_layers;
  const float scale =
      1.f / (a.alignment_heads.empty() ? a.heads * layers : a.alignment_heads.size());
  Prediction& p = *row.prediction;
  for (int i = 0; p.attention && i < length; ++i) p.attention[i] = scale * attention[i];
  if (!row.attention_options.last_word_tokens) return;
  float* end = attention + length - 1;
  p.end_attention = scale * *end;
  p.newest_attention =
      scale * std::accumulate(end - row.attention_options.last_word_tokens, end, 0.f);
  p.attention_distance =
      end - 1 - std::max_element(attention + row.attention_options.prefix_tokens, end);
}

void Transformer::score(const std::vector<TargetRow>& rows, const OutputScreen* screen) {
  predictions_.clear();
  source_tokens_.clear();
  for (const TargetRow& row : rows) {
    predictions_.push_back(row.prediction);
    source_tokens_.push_back(row.source_tokens);
  }
  const Embeddings& output = model_.output;
  for_row_groups(rows_, kRowGroup, [&](int first, int count) {
    // The channels' means add the same to every logit, which the softmax does not see.
    const auto make_row = [&](int row) {
      float* values = &normed_[row * stride_];
      kernels_.normalize(model_.decoder.last_norm, state(first + row), values);
      for (size_t i = 0; i < output.stddev.size(); ++i) values[i] *= output.stddev[i];
      if (float* recorded = predictions_[first + row]->state)
        std::copy_n(values, architecture_.width, recorded);
    };
    const InputRows states =
        prepare_input(output.columns, normed_.data(), stride_, count, make_row);
    if (screen)
      screened_output_layer_.score(states, &predictions_[first], &source_tokens_[first], *screen,
                                   *team_);
    else
      output_layer_.score(states, &predictions_[first], *team_);
  });
}

}  // namespace unflicker
