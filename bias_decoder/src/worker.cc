#include "worker.h"

#include <cmath>
#include <utility>

namespace unflicker {
namespace {

// More rows do not make a product faster, and more tokens only cost memory.
constexpr size_t kBatchRows = 84, kBatchSourceTokens = 1024;
// Audio has 50 positions per second, and a batch should still hold several utterances.
constexpr size_t kBatchAudioPositions = 4096;
// A pass costs about as much as seven more rows. A cached prediction does not always recur.
constexpr size_t kMaxSpeculatedRows = 8;
constexpr float kMinSpeculationProbability = 0.25f, kRecurrenceProbability = 0.75f;

}  // namespace

void Worker::run(Job& job, const std::function<void()>& between_passes) {
  ThreadTeam team(job.threads_per_worker);
  for (admit_requests(job, team); !active_.empty() && !job.cancelled; admit_requests(job, team)) {
    predict(job, team);
    advance(job);
    between_passes();
  }
}

void Worker::admit_requests(Job& job, ThreadTeam& team) {
  size_t rows = 0, tokens = 0;
  for (const auto& sentence : active_) {
    rows += sentence->search.pending_nodes().size();
    tokens += sentence->source_slots.size();
  }
  source_rows_.clear();
  const size_t max_tokens = architecture_.mel_bins ? kBatchAudioPositions : kBatchSourceTokens;
  while (rows < kBatchRows && tokens < max_tokens && active_.size() < job.sentences_per_worker) {
    const size_t index = job.next++;
    if (index >= job.order.size()) break;
    if (pool_.empty()) pool_.push_back(std::make_unique<Sentence>());
    Sentence& sentence = *active_.emplace_back(std::move(pool_.back()));
    pool_.pop_back();

    const Request& request = job.requests[job.order[index]];
    sentence.request = &request;
    sentence.search.start(job.options, end_token_, request.max_length, request.bias,
                          {request.needs_attention ? request.source.length : 0,
                           request.needs_states ? architecture_.width : 0});
    if (job.use_drafts) sentence.search.speculate(request.draft.get());
    source_rows_.push_back({&request.source, &sentence.source_slots});
    rows += job.options.beam;
    tokens += request.source.length;
  }
  if (!source_rows_.empty()) transformer_.encode(source_rows_, team);
}

void Worker::predict(const Job& job, ThreadTeam& team) {
  size_t path_slots = 0;
  for (const auto& sentence : active_)
    for (int node : sentence->search.pending_nodes())
      path_slots += sentence->search.node(node).depth + 1;
  paths_.resize(path_slots);

  target_rows_.clear();
  Slot* path = paths_.data();
  for (const auto& sentence : active_) {
    Search& search = sentence->search;
    sentence->node_slots.resize(search.pending_nodes().back() + 1);
    for (int node : search.pending_nodes()) {
      sentence->node_slots[node] = transformer_.take_slot();
      for (int n = node; n >= 0; n = search.node(n).parent)
        path[search.node(n).depth] = sentence->node_slots[n];
      const int length = search.node(node).depth + 1;
      const int token = node ? search.node(node).token : sentence->request->start_token;
      Prediction& prediction = search.prediction(node);
      // Whisper's first prediction identifies the language, for which no screen is calibrated.
      prediction.is_exact = architecture_.mel_bins && node == sentence->request->bias.forced_length;
      target_rows_.push_back({token, path, length, &sentence->source_slots,
                              &sentence->request->source.tokens,
                              sentence->request->attention_options, &prediction});
      path += length;
    }
  }
  transformer_.predict(target_rows_, job.screen, team);
}

void Worker::advance(Job& job) {
  size_t kept = 0;
  for (auto& sentence : active_) {
    Search& search = sentence->search;
    if (job.use_drafts) record_successors(search);
    search.advance();
    if (job.use_drafts) speculate_successors(search);
    for (int node : search.released_nodes())
      if (Slot slot = std::exchange(sentence->node_slots[node], nullptr))
        transformer_.release(slot);
    if (!search.pending_nodes().empty()) {
      std::swap(active_[kept++], sentence);
      continue;
    }
    job.results[sentence->request - job.requests.data()] = search.result();
    for (auto* slots : {&sentence->source_slots, &sentence->node_slots}) {
      for (Slot slot : *slots)
        if (slot) transformer_.release(slot);
      slots->clear();
    }
    pool_.push_back(std::move(sentence));
  }
  active_.resize(kept);
}

void Worker::record_successors(Search& search) {
  for (int index : search.pending_nodes()) {
    const Prediction& prediction = search.prediction(index);
    if (const Search::Node& node = search.node(index); index && prediction.candidate_count)
      successors_.record(search.node(node.parent).token, node.token, prediction.best[0]);
  }
}

// A pass is saved only if the guesses for all live hypotheses are correct, so they grow in step.
void Worker::speculate_successors(Search& search) const {
  const std::vector<int>& pending = search.pending_nodes();
  float log_prob = 0;
  for (size_t first = 0, end; (end = pending.size()) > first; first = end) {
    if (2 * end - first > kMaxSpeculatedRows) return;
    int tokens[kMaxSpeculatedRows];
    for (size_t i = first; i < end; ++i) {
      const Search::Node& node = search.node(pending[i]);
      const Candidate guess =
          successors_.guess_successor(search.node(node.parent).token, node.token);
      tokens[i] = guess.token;
      log_prob += guess.log_prob + std::log(kRecurrenceProbability);
    }
    if (!(log_prob > std::log(kMinSpeculationProbability))) return;
    for (size_t i = first; i < end; ++i)
      if (tokens[i] != end_token_) search.add_speculative_node(pending[i], tokens[i]);
  }
}

}  // namespace unflicker
