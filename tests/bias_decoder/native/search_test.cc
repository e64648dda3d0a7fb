// Search on a scripted model, whose best answers are known.
#include "search.h"

#include <map>

#include "check.h"

using namespace unflicker;

namespace {

using Tokens = std::vector<int>;
using Script = std::map<int, std::vector<std::pair<int, float>>>;
constexpr int kEnd = 0, kA = 1, kB = 2, kC = 3;

// After each last token, the next ones and their probabilities, likeliest first. A is the greedy
// start, but B ends better.
const Script kScript = {
    {kNoToken, {{kA, 0.55f}, {kB, 0.44f}, {kEnd, 0.01f}}},
    {kA, {{kEnd, 0.4f}, {kB, 0.35f}, {kA, 0.25f}}},
    {kB, {{kEnd, 0.9f}, {kA, 0.06f}, {kB, 0.04f}}},
};

struct Counts {
  int passes = 0, rows = 0;
};

Result decode(const Script& script, const SearchOptions& options, const Tokens& bias_tokens,
              const Draft* draft, Counts& counts) {
  Search search;
  const Bias bias = {bias_tokens};
  search.start(options, kEnd, 9, bias);
  if (draft) search.speculate(draft);
  for (counts = {}; !search.pending_nodes().empty(); search.advance(), ++counts.passes) {
    for (int node : search.pending_nodes()) {
      ++counts.rows;
      Prediction& p = search.prediction(node);
      for (auto [token, probability] : script.at(search.node(node).token)) {
        if (p.candidate_count < p.max_candidates)
          p.best[p.candidate_count++] = {token, std::log(probability)};
        if (token == p.bias_token) p.bias_log_prob = std::log(probability);
      }
    }
  }
  return search.result();
}

// B starts 4.6 nats behind A, and wins only if A has no likely continuation.
void test_deferral(float probability_after_a, const Tokens& expected_tokens, int expected_rows) {
  const Script script = {{kNoToken, {{kA, 0.99f}, {kB, 0.01f}}},
                         {kA, {{kEnd, probability_after_a}}},
                         {kB, {{kC, 0.9f}}},
                         {kC, {{kEnd, 1.f}}}};
  SearchOptions options = {2};
  Counts counts;
  const Result unpruned = decode(script, options, {}, nullptr, counts);
  expect(unpruned.hypotheses[0].tokens == expected_tokens, "search without pruning");
  options.prune = true;
  for (const Draft* draft : {unpruned.draft.get(), static_cast<Draft*>(nullptr)}) {
    const Hypothesis pruned = decode(script, options, {}, draft, counts).hypotheses[0];
    expect(pruned.tokens == expected_tokens && pruned.score == unpruned.hypotheses[0].score,
           "search with pruning");
  }
  expect(counts.rows == expected_rows, "a deferred hypothesis is expanded only if it recovers");
}

}  // namespace

void test_search() {
  Counts counts;
  expect(decode(kScript, {1}, {}, nullptr, counts).hypotheses[0].tokens == Tokens{kA},
         "greedy search");

  const Result wide = decode(kScript, {2}, {}, nullptr, counts);
  expect(wide.hypotheses[0].tokens == Tokens{kB} && counts.passes == 2, "beam search");
  expect_near(wide.hypotheses[0].score, std::log(0.44 * 0.9) / 2, 1e-6, "normalised score");

  const Result drafted = decode(kScript, {2}, {}, wide.draft.get(), counts);
  expect(drafted.hypotheses[0].tokens == Tokens{kB} && counts.passes == 1,
         "a right draft takes one pass");

  const Hypothesis biased = decode(kScript, {1, 1, 0.5}, {kA, kA}, nullptr, counts).hypotheses[0];
  expect(biased.tokens == Tokens({kA, kA}), "biased search");
  expect_near(biased.score, std::log(0.775 * 0.625 * 0.4) / 3, 1e-6, "biased score");

  test_deferral(0.9f, {kA}, 2);
  test_deferral(0.005f, {kB, kC}, 4);
}
