// Translates batches of requests on several threads. Any number of callers may do so at once.
#pragma once

#include <mutex>

#include "worker.h"

namespace unflicker {

class Decoder {
 public:
  // `suppressed_tokens` are never output.
  Decoder(std::unique_ptr<const Model> model, const std::vector<int>& suppressed_tokens,
          int end_token);

  // Throws std::invalid_argument for options or tokens out of range. `between_passes` runs often
  // on the calling thread, and may throw to cancel. `screen` may be null.
  std::vector<Result> translate(const std::vector<Request>& requests, const SearchOptions& options,
                                const OutputScreen* screen, int threads,
                                const std::function<void()>& between_passes);

  const Model& model() const { return *model_; }

 private:
  void check(const std::vector<Request>& requests, const SearchOptions& options) const;
  int threads_per_worker(int threads, int workers) const;
  void work(Job& job, const std::function<void()>& between_passes);

  const std::unique_ptr<const Model> model_;
  std::vector<bool> is_suppressed_;
  const int end_token_;
  std::atomic<int> callers_ = 0;
  std::mutex idle_mutex_;
  std::vector<std::unique_ptr<Worker>> idle_;  // Pooled to reuse their buffers.
};

}  // namespace unflicker
