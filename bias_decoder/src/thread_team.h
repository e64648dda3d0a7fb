// Threads that share each step of one forward pass, so that a single stream gains from them.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

namespace unflicker {

// A step takes microseconds, so threads spin between steps, and a team exists for only one call.
// The caller takes over any part that no thread has started, so a descheduled thread blocks
// nothing.
class ThreadTeam {
 public:
  // The calling thread counts toward `size`.
  explicit ThreadTeam(int size);
  ~ThreadTeam() { join(); }

  int size() const { return size_; }

  // Splits the items into size() ranges and calls work(part, first, end), which must not throw.
  template <typename Work>
  void parallel_for(int items, const Work& work) {
    if (size_ == 1) return work(0, 0, items);
    const auto do_part = [&](int part) {
      work(part, items * part / size_, items * (part + 1) / size_);
    };
    context_ = &do_part;
    call_ = [](const void* context, int part) {
      (*static_cast<decltype(&do_part)>(context))(part);
    };
    run();
  }

 private:
  void run();
  bool run_next_part();
  void join();

  const int size_;
  std::vector<std::thread> threads_;
  // These share a cache line, since a thread reads them together.
  alignas(64) std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<bool> stopping_ = false;
  void (*call_)(const void* context, int part) = nullptr;
  const void* context_ = nullptr;
};

}  // namespace unflicker
