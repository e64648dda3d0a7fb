#include "thread_team.h"

namespace unflicker {
namespace {

// Spins until the condition holds, and yields the core during a long wait.
template <typename Condition>
void spin_until(Condition is_met) {
  constexpr int kSpinsBetweenYields = 1 << 14;
  for (unsigned spins = 1; !is_met(); ++spins)
    if (spins % kSpinsBetweenYields == 0) std::this_thread::yield();
}

}  // namespace

ThreadTeam::ThreadTeam(int size) : size_(size) {
  const auto run_parts = [this] {
    while (!stopping_) spin_until([this] { return run_next_part() || stopping_; });
  };
  try {
    for (int thread = 1; thread < size; ++thread) threads_.emplace_back(run_parts);
  } catch (...) {
    join();
    throw;
  }
}

void ThreadTeam::join() {
  stopping_ = true;
  for (std::thread& thread : threads_) thread.join();
}

bool ThreadTeam::run_next_part() {
  int unclaimed = unclaimed_;
  while (unclaimed > 0 && !unclaimed_.compare_exchange_weak(unclaimed, unclaimed - 1)) continue;
  if (unclaimed == 0) return false;
  call_(context_, size_ - unclaimed);
  --unfinished_;
  return true;
}

void ThreadTeam::run() {
  unfinished_ = size_;
  unclaimed_ = size_ - 1;
  call_(context_, 0);
  --unfinished_;
  while (run_next_part()) continue;
  spin_until([this] { return unfinished_ == 0; });
}

}  // namespace unflicker
