// One thread's loop: many searches share each pass over the weights, and the batch is refilled as
// they finish.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "search.h"
#include "successor_cache.h"
#include "transformer.h"

namespace unflicker {

struct Request {
  Source source;
  int start_token;  // kNoToken stands for an embedding of zeros.
  int max_length;   // In output tokens, with the forced ones and the end token.
  Bias bias;
  std::shared_ptr<Draft> draft;
  AttentionFeatureOptions attention_options;
  bool needs_attention, needs_states;
};

// The requests of one call, which its workers divide among themselves.
struct Job {
  const std::vector<Request>& requests;
  const SearchOptions& options;
  const OutputScreen* screen;
  std::vector<size_t> order = {};
  size_t sentences_per_worker = 0;
  int threads_per_worker = 1;
  bool use_drafts = false;
  std::vector<Result> results = {};
  std::atomic<size_t> next = 0;  // Index into `order`.
  std::atomic<bool> cancelled = false;
};

class Worker {
 public:
  Worker(const Model& model, const std::vector<bool>& is_suppressed, int end_token)
      : architecture_(model.architecture),
        end_token_(end_token),
        transformer_(model, is_suppressed, end_token) {}

  // Calls `between_passes` often. If this throws or is cancelled, the worker must not be reused.
  void run(Job& job, const std::function<void()>& between_passes);

 private:
  struct Sentence {
    const Request* request;
    Search search;
    std::vector<Slot> source_slots;
    std::vector<Slot> node_slots;  // One per node; null once released.
  };

  void admit_requests(Job& job, ThreadTeam& team);
  void predict(const Job& job, ThreadTeam& team);
  void advance(Job& job);
  void record_successors(Search& search);
  void speculate_successors(Search& search) const;

  const Architecture& architecture_;
  const int end_token_;
  Transformer transformer_;
  SuccessorCache successors_;
  std::vector<std::unique_ptr<Sentence>> active_, pool_;
  std::vector<SourceRow> source_rows_;
  std::vector<TargetRow> target_rows_;
  std::vector<Slot> paths_;
};

}  // namespace unflicker
