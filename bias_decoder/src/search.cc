#include "search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <tuple>

namespace unflicker {
namespace {

constexpr float kNegativeInfinity = -std::numeric_limits<float>::infinity();

// With pruning, a hypothesis that is kDeferralThreshold nats behind the best is expanded only if it
// is within kRecoveryThreshold of the best after the next step, as when the best has no likely
// token. One that would lose to a finished hypothesis even if its next kFreeTokens tokens cost
// nothing is dropped. docs/performance.md has the effect.
constexpr float kDeferralThreshold = 2.75f, kRecoveryThreshold = 2.25f;
constexpr int kFreeTokens = 6;
constexpr float kBiasWeight = 0.6f;  // Of the remaining bias, in compute_threshold_scale().

}  // namespace

void Search::start(const SearchOptions& options, int end_token, int max_length, const Bias& bias,
                   RecordedSizes recorded_sizes) {
  options_ = &options;
  bias_ = &bias;
  end_token_ = end_token;
  max_length_ = max_length;
  recorded_sizes_ = recorded_sizes;
  length_ = bias.forced_length;
  best_finished_ = kNegativeInfinity;
  finished_.clear();
  deferred_.clear();
  released_nodes_.clear();

  nodes_.assign(1, {-1, kNoToken, 0});
  pending_nodes_.assign(1, 0);
  // The forced tokens form a chain, in which a node's index equals its depth.
  for (int depth = 0; depth < length_; ++depth) {
    nodes_[depth].expanded = true;
    get_or_add_child(depth, bias.tokens[depth]);
  }
  for (Node& node : nodes_) node.reference_count = 1;
  nodes_[length_].prediction.bias_token = get_bias_token(length_);
  beam_.assign(1, {length_, 0});
}

int Search::add_speculative_node(int parent, int token) {
  if (parent < 0 || (parent < bias_->forced_length && token != bias_->tokens[parent])) return -1;
  return nodes_[parent].depth + 1 < max_length_ ? get_or_add_child(parent, token) : -1;
}

void Search::speculate(const Draft* draft) {
  int node = 0;
  for (int token : bias_->tokens) node = add_speculative_node(node, token);
  if (!draft) return;
  std::vector<int> node_of_entry(draft->entries.size(), 0);
  for (size_t i = 1; i < draft->entries.size(); ++i)
    node_of_entry[i] =
        add_speculative_node(node_of_entry[draft->entries[i].parent], draft->entries[i].token);
}

float Search::get_beta(int depth) const {
  return depth < bias_->displayed_length ? options_->shown_beta : options_->beta;
}

int Search::get_bias_token(int depth) const {
  return size_t(depth) < bias_->tokens.size() && get_beta(depth) > 0 ? bias_->tokens[depth]
                                                                     : kNoToken;
}

int Search::get_or_add_child(int parent, int token) {
  for (int n = nodes_[parent].first_child; n >= 0; n = nodes_[n].next_sibling)
    if (nodes_[n].token == token) return n;
  const int index = nodes_.size();
  Node node = {parent, token, nodes_[parent].depth + 1};
  node.next_sibling = nodes_[parent].first_child;
  nodes_[parent].first_child = index;
  // A hypothesis is biased only for as long as it has followed the earlier translation.
  if (token == nodes_[parent].prediction.bias_token)
    node.prediction.bias_token = get_bias_token(node.depth);
  nodes_.push_back(node);
  pending_nodes_.push_back(index);
  return index;
}

Prediction& Search::prediction(int index) {
  candidates_.resize(nodes_.size() * candidates_per_node());
  Prediction& prediction = nodes_[index].prediction;
  prediction.max_candidates = index < bias_->forced_length ? 0 : candidates_per_node();
  prediction.best = &candidates_[size_t(index) * candidates_per_node()];
  const auto get_row = [&](std::vector<float>& rows, size_t size) {
    rows.resize(nodes_.size() * size);
    return size ? &rows[index * size] : nullptr;
  };
  prediction.attention = get_row(attention_, recorded_sizes_.attention);
  prediction.state = get_row(states_, recorded_sizes_.state);
  return prediction;
}

void Search::advance() {
  pending_nodes_.clear();
  released_nodes_.clear();
  while (!beam_.empty() && pending_nodes_.empty()) step();
}

// p'(v) = (1 - beta) p(v) + beta [v is the bias token]
void Search::add_extensions(const Live& live) {
  const Prediction& p = nodes_[live.node].prediction;
  const Candidate* best = &candidates_[size_t(live.node) * candidates_per_node()];
  const auto add = [&](int token, float log_prob, float biased_log_prob) {
    const float score = live.score + biased_log_prob;
    if (std::isfinite(score)) extensions_.push_back({live.node, token, log_prob, score});
  };
  float penalty = 0;
  if (p.bias_token != kNoToken) {
    const float beta = get_beta(length_);
    add(p.bias_token, p.bias_log_prob, std::log((1 - beta) * std::exp(p.bias_log_prob) + beta));
    penalty = std::log1p(-beta);
  }
  for (int i = 0; i < p.candidate_count; ++i)
    if (best[i].token != p.bias_token)
      add(best[i].token, best[i].log_prob, best[i].log_prob + penalty);
}

void Search::step() {
  extensions_.clear();
  for (const Live& live : beam_) {
    nodes_[live.node].expanded = true;
    add_extensions(live);
  }
  if (recover_deferred()) return;
  // As in Marian, a finished hypothesis keeps its slot in the beam.
  const size_t free_slots = std::min(options_->beam - finished_.size(), extensions_.size());
  // Ties go by rank in the beam, never by node index, which depends on the draft.
  const auto rank = [&](int node) {
    return std::find_if(beam_.begin(), beam_.end(), [=](Live live) { return live.node == node; });
  };
  std::partial_sort(extensions_.begin(), extensions_.begin() + free_slots, extensions_.end(),
                    [&](const Extension& a, const Extension& b) {
                      if (a.score != b.score) return a.score > b.score;
                      return std::pair(rank(a.node), a.token) < std::pair(rank(b.node), b.token);
                    });
  extensions_.resize(free_slots);

  float mass = 0;
  for (Extension& e : extensions_)
    mass += e.beam_fraction = std::exp(e.score - extensions_[0].score);
  for (Extension& e : extensions_) e.beam_fraction /= mass;

  ++length_;
  size_t unfinished = 0;
  for (Extension extension : extensions_) {
    if (extension.token == end_token_ || length_ >= max_length_) {
      extension.score = normalize_score(extension.score, length_);
      best_finished_ = std::max(best_finished_, extension.score);
      finished_.push_back(extension);
    } else {
      extensions_[unfinished++] = extension;
    }
  }
  extensions_.resize(unfinished);
  if (options_->n_best == 1 && !extensions_.empty()) prune_beam();

  std::swap(beam_, previous_beam_);
  beam_.clear();
  for (const Extension& extension : extensions_) add_to_beam(extension);
  for (const Extension& extension : deferred_) ++nodes_[extension.node].reference_count;
  for (const Live& live : previous_beam_) release(live.node);
}

void Search::add_to_beam(const Extension& extension) {
  const int node = get_or_add_child(extension.node, extension.token);
  nodes_[node].log_prob = extension.log_prob;
  nodes_[node].beam_fraction = extension.beam_fraction;
  ++nodes_[node].reference_count;
  ++nodes_[extension.node].reference_count;
  beam_.push_back({node, extension.score});
}

// Returns whether the beam has grown, so that the step must be repeated.
bool Search::recover_deferred() {
  float best_score = kNegativeInfinity;
  for (const Extension& extension : extensions_) best_score = std::max(best_score, extension.score);
  const size_t beam_size = beam_.size();
  for (const Extension& extension : deferred_)
    if (extension.score > best_score - kRecoveryThreshold * threshold_scale_)
      add_to_beam(extension);
  for (const Extension& extension : deferred_) release(extension.node);
  deferred_.clear();
  return beam_.size() > beam_size;
}

// A best hypothesis that follows the bias is harder to overtake, the more bias tokens remain.
float Search::compute_threshold_scale(const Extension& best) const {
  if (best.token != nodes_[best.node].prediction.bias_token) return 1;
  float remaining_beta = 0;
  for (int depth = length_; get_bias_token(depth) != kNoToken; ++depth)
    remaining_beta += get_beta(depth);
  return 1 / (1 + kBiasWeight * remaining_beta);
}

void Search::prune_beam() {
  // Scores only decrease, so at best a hypothesis keeps its score up to the length limit.
  const float best_score = extensions_.front().score;
  if (normalize_score(best_score, max_length_) < best_finished_) extensions_.clear();
  if (!options_->prune) return;
  while (!extensions_.empty() &&
         normalize_score(extensions_.back().score, length_ + kFreeTokens) < best_finished_)
    extensions_.pop_back();
  if (extensions_.empty()) return;
  threshold_scale_ = compute_threshold_scale(extensions_.front());
  const auto first_deferred =
      std::find_if(extensions_.begin(), extensions_.end(), [&](const Extension& e) {
        return e.score < best_score - kDeferralThreshold * threshold_scale_;
      });
  deferred_.assign(first_deferred, extensions_.end());
  extensions_.erase(first_deferred, extensions_.end());
}

void Search::release(int node) {
  for (; node >= 0 && --nodes_[node].reference_count == 0; node = nodes_[node].parent)
    released_nodes_.push_back(node);
}

float Search::normalize_score(float score, int length) const {
  return score / std::pow(float(length - bias_->forced_length), options_->length_exponent);
}

Hypothesis Search::build_hypothesis(const Extension& last) const {
  const int length = nodes_[last.node].depth + 1;
  Hypothesis h = {std::vector<int>(length), std::vector<TokenFeatures>(length), last.score};
  h.other_tokens.assign(length, kNoToken);
  std::copy_n(bias_->tokens.begin(), bias_->forced_length, h.tokens.begin());
  for (Extension e = last; e.node >= bias_->forced_length;) {
    const Node& node = nodes_[e.node];
    const Prediction& p = node.prediction;
    const Candidate* best = &candidates_[size_t(e.node) * candidates_per_node()];
    const auto [other_token, other] = best[best[0].token == e.token && p.candidate_count > 1];
    h.other_tokens[node.depth] = other_token;
    h.tokens[node.depth] = e.token;
    h.features[node.depth] = {e.log_prob,      p.entropy,           e.log_prob - other,
                              p.end_log_prob,  e.beam_fraction,     p.newest_attention,
                              p.end_attention, p.attention_distance};
    e = {node.parent, node.token, node.log_prob, 0, node.beam_fraction};
  }
  const auto gather_rows = [&](const std::vector<float>& rows, size_t size) {
    std::vector<float> gathered(length * size);
    for (int node = last.node; size && node >= 0; node = nodes_[node].parent)
      std::copy_n(&rows[node * size], size, &gathered[nodes_[node].depth * size]);
    return gathered;
  };
  h.attention = gather_rows(attention_, recorded_sizes_.attention);
  h.states = gather_rows(states_, recorded_sizes_.state);
  if (last.token == end_token_) h.tokens.pop_back();
  return h;
}

Result Search::result() const {
  if (finished_.empty()) throw std::runtime_error("the model's scores are not finite numbers");
  std::vector<Extension> ranked = finished_;
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const Extension& a, const Extension& b) { return a.score > b.score; });
  Result result = {{}, std::make_shared<Draft>()};
  for (size_t i = 0; i < ranked.size() && i < size_t(options_->n_best); ++i)
    result.hypotheses.push_back(build_hypothesis(ranked[i]));

  std::vector<int> entry_of_node(nodes_.size());
  const int depth = result.hypotheses[0].tokens.size();
  for (size_t n = 0; n < nodes_.size(); ++n) {
    if (!nodes_[n].expanded || (n && nodes_[n].depth > depth)) continue;
    entry_of_node[n] = result.draft->entries.size();
    result.draft->entries.push_back({n ? entry_of_node[nodes_[n].parent] : -1, nodes_[n].token});
  }
  return result;
}

}  // namespace unflicker
