// Marian's beam search for one sentence, with a bias toward an earlier translation.
//
// The search grows a tree of target prefixes and never calls the model. It lists the nodes whose
// predictions it needs; its owner fills those in and calls advance(). A draft only adds nodes to
// that list ahead of time, so it can save passes over the weights but cannot change the result.
#pragma once

#include <memory>
#include <vector>

#include "prediction.h"

namespace unflicker {

struct SearchOptions {
  int beam = 4;
  int n_best = 1;
  float beta = 0;             // The weight of the bias.
  float shown_beta = 0;       // The weight for displayed tokens.
  float length_exponent = 1;  // Finished scores are divided by length to this power.
  bool prune = false;         // Drop hypotheses that are very unlikely to win.
};

// The previous translation, toward which the search is biased. It has no end token.
struct Bias {
  std::vector<int> tokens;
  int displayed_length = 0;  // Number of leading tokens that are displayed.
  int forced_length = 0;     // Number of leading tokens that are forced and not scored.
};

// The prefixes that an earlier search expanded. Parents come first, and entry 0 is the empty
// prefix.
struct Draft {
  struct Entry {
    int parent, token;
  };
  std::vector<Entry> entries;
};

// The sizes of the vectors to record for each output token. 0 records none.
struct RecordedSizes {
  int attention = 0, state = 0;
};

// Features of an output token, from the unbiased model and the search.
struct TokenFeatures {
  float log_prob, entropy;
  float margin;  // Log-probability minus that of the best other token.
  float end_log_prob;
  float beam_fraction;  // Its prefix's fraction of the probability of the whole beam.
  float newest_attention, end_attention, attention_distance;
};

struct Hypothesis {
  std::vector<int> tokens;  // Without the end token.
  // One per token, and one for the end token unless the length limit was reached.
  std::vector<TokenFeatures> features;
  float score;                         // The ranking score: biased, and normalized by length.
  std::vector<int> other_tokens = {};  // The best other token of each `margin`.
  std::vector<float> attention = {}, states = {};  // One row per entry of `features`, if recorded.
};

struct Result {
  std::vector<Hypothesis> hypotheses;  // Best first.
  std::shared_ptr<Draft> draft;
};

class Search {
 public:
  struct Node {
    int parent, token, depth;
    int first_child = -1, next_sibling = -1;
    int reference_count = 0;  // From the beam, and from children that lead to live hypotheses.
    bool expanded = false;
    float log_prob = 0, beam_fraction = 0;  // Set when the node enters the beam.
    Prediction prediction = {};
  };

  // `options` and `bias` must outlive the search. `max_length` includes the forced tokens.
  void start(const SearchOptions& options, int end_token, int max_length, const Bias& bias,
             RecordedSizes recorded_sizes = {});
  // Adds the bias tokens, and the prefixes of `draft` if it is not null, to the pending nodes.
  void speculate(const Draft* draft);
  // Adds a child of a pending node to the pending nodes. Returns it, or -1 if it is not allowed.
  int add_speculative_node(int parent, int token);

  // The nodes to predict, parents first. Empty when the search has finished.
  const std::vector<int>& pending_nodes() const { return pending_nodes_; }
  // The nodes that the last advance() left without a live descendant.
  const std::vector<int>& released_nodes() const { return released_nodes_; }
  const Node& node(int index) const { return nodes_[index]; }
  // The result is valid until advance().
  Prediction& prediction(int index);

  // Takes as many steps as the predictions allow.
  void advance();
  // Throws std::runtime_error if the model produced no finite score.
  Result result() const;

 private:
  // A node extended by one token.
  struct Extension {
    int node, token;
    float log_prob, score;
    float beam_fraction = 0;
  };
  struct Live {
    int node;
    float score;
  };

  float get_beta(int depth) const;
  int get_bias_token(int depth) const;
  int get_or_add_child(int parent, int token);
  int candidates_per_node() const { return options_->beam < 2 ? 2 : options_->beam; }
  void add_extensions(const Live& live);
  void step();
  void add_to_beam(const Extension& extension);
  bool recover_deferred();
  float compute_threshold_scale(const Extension& best) const;
  void prune_beam();
  void release(int node);
  float normalize_score(float score, int length) const;
  Hypothesis build_hypothesis(const Extension& last) const;

  const SearchOptions* options_ = nullptr;
  const Bias* bias_ = nullptr;
  int end_token_ = 0, max_length_ = 0, length_ = 0;
  float best_finished_ = 0, threshold_scale_ = 1;

  std::vector<Node> nodes_;
  std::vector<Candidate> candidates_;  // [nodes, candidates_per_node()]
  RecordedSizes recorded_sizes_;
  std::vector<float> attention_, states_;  // One row per node.

  std::vector<Live> beam_, previous_beam_;
  std::vector<Extension> extensions_, deferred_, finished_;
  std::vector<int> pending_nodes_, released_nodes_;
};

}  // namespace unflicker
