#include "decoder.h"

#include <future>
#include <numeric>
#include <stdexcept>

namespace unflicker {
namespace {

constexpr int kMaxBeam = 128;
constexpr size_t kMaxSourceLength = 4096;
// With more sentences a pass has enough rows without speculation, which then only costs time.
constexpr size_t kMaxSentencesWithDrafts = 2;

// With less model width per thread, synchronization costs more than the thread gains.
constexpr int kMinWidthPerThread = 128;

class CountedCall {
 public:
  explicit CountedCall(std::atomic<int>& calls) : calls_(calls) { ++calls_; }
  ~CountedCall() { --calls_; }

 private:
  std::atomic<int>& calls_;
};

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

void require_token(int token, int vocabulary) {
  require(token >= 0 && token < vocabulary, "a token is outside the model's vocabulary");
}

}  // namespace

Decoder::Decoder(std::unique_ptr<const Model> model, const std::vector<int>& suppressed_tokens,
                 int end_token)
    : model_(std::move(model)),
      is_suppressed_(model_->architecture.target_vocabulary),
      end_token_(end_token) {
  require_token(end_token, is_suppressed_.size());
  for (int token : suppressed_tokens) {
    require_token(token, is_suppressed_.size());
    is_suppressed_[token] = true;
  }
}

void Decoder::check(const std::vector<Request>& requests, const SearchOptions& options) const {
  const Architecture& a = model_->architecture;
  require(options.beam >= 1 && options.beam <= kMaxBeam, "the beam must be 1 to 128");
  require(options.n_best >= 1 && options.n_best <= options.beam, "n-best must be 1 to the beam");
  require(options.beta >= 0 && options.beta <= 1, "beta must be 0 to 1");
  require(options.shown_beta >= 0 && options.shown_beta <= 1, "shown_beta must be 0 to 1");
  require(options.length_exponent >= 0 && options.length_exponent <= 10,
          "length normalisation must be 0 to 10");
  for (const Request& request : requests) {
    const size_t length = request.source.length;
    require(length >= 1 && length <= (a.mel_bins ? a.source_positions : kMaxSourceLength),
            "a source is empty or too long for the model");
    require(a.mel_bins ? request.source.frames.size() == length * kFramesPerPosition * a.mel_bins
                       : request.source.tokens.size() == length,
            "a source must be tokens for a text model, or spectrogram frames for an audio model");
    for (int token : request.source.tokens) require_token(token, a.source_vocabulary);
    if (request.start_token != kNoToken) require_token(request.start_token, a.target_vocabulary);
    require(request.max_length > request.bias.forced_length &&
                (!a.target_positions || request.max_length <= a.target_positions),
            "max_length must exceed the forced tokens, and fit the model's positions");
    require(size_t(request.attention_options.last_word_tokens) < length,
            "the last word must be part of the source");
    require(size_t(request.attention_options.prefix_tokens) < length,
            "the prefix must be part of the source");
    require(
        request.attention_options.layer >= 0 && request.attention_options.layer <= a.decoder_layers,
        "attention must come from one of the decoder's layers");
    require(size_t(request.bias.forced_length) <= request.bias.tokens.size(),
            "the forced tokens must be part of the bias");
    for (int token : request.bias.tokens) require_token(token, a.target_vocabulary);
    if (request.draft)
      for (size_t i = 1; i < request.draft->entries.size(); ++i)
        require_token(request.draft->entries[i].token, a.target_vocabulary);
  }
}

// Threads without a sentence of their own parallelize the passes of the others.
int Decoder::threads_per_worker(int threads, int workers) const {
  const int max_useful_threads = model_->architecture.width / kMinWidthPerThread;
  return std::max(1, std::min(threads / (workers * callers_), max_useful_threads));
}

void Decoder::work(Job& job, const std::function<void()>& between_passes) {
  try {
    std::unique_lock lock(idle_mutex_);
    if (idle_.empty())
      idle_.push_back(std::make_unique<Worker>(*model_, is_suppressed_, end_token_));
    std::unique_ptr<Worker> worker = std::move(idle_.back());
    idle_.pop_back();
    lock.unlock();

    worker->run(job, between_passes);

    lock.lock();
    if (!job.cancelled) idle_.push_back(std::move(worker));
  } catch (...) {
    job.cancelled = true;
    throw;
  }
}

std::vector<Result> Decoder::translate(const std::vector<Request>& requests,
                                       const SearchOptions& options, const OutputScreen* screen,
                                       int threads, const std::function<void()>& between_passes) {
  require(threads >= 1, "threads must be at least 1");
  require(!screen || &screen->model == model_.get(), "the output screen is for another model");
  check(requests, options);
  if (requests.empty()) return {};
  const size_t workers = std::min<size_t>(threads, requests.size());

  const CountedCall call(callers_);
  Job job = {requests, options, screen};
  job.threads_per_worker = threads_per_worker(threads, workers);
  job.results.resize(requests.size());
  job.sentences_per_worker = (requests.size() + workers - 1) / workers;
  job.use_drafts = job.sentences_per_worker <= kMaxSentencesWithDrafts;
  // The longest go first, so that the batches drain together at the end.
  job.order.resize(requests.size());
  std::iota(job.order.begin(), job.order.end(), 0);
  std::stable_sort(job.order.begin(), job.order.end(), [&](size_t a, size_t b) {
    return requests[a].source.length > requests[b].source.length;
  });

  std::vector<std::future<void>> futures;  // Their destructors wait, also when this throws.
  for (size_t i = 1; i < workers; ++i)
    futures.push_back(std::async(std::launch::async, [&] { work(job, [] {}); }));
  work(job, between_passes);
  for (auto& thread : futures) thread.get();
  return std::move(job.results);
}

}  // namespace unflicker
