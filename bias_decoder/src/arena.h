// Memory that suits the kernels: arenas in huge pages, and buffers that start on a cache line.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#endif

namespace unflicker {

constexpr size_t kCacheLine = 64;

// A vector load that straddles two cache lines costs twice as much.
template <typename T>
struct AlignedAllocator : std::allocator<T> {
  template <typename Other>
  struct rebind {
    using other = AlignedAllocator<Other>;
  };
  T* allocate(size_t count) {
    return static_cast<T*>(operator new(count * sizeof(T), std::align_val_t(kCacheLine)));
  }
  void deallocate(T* values, size_t) { operator delete(values, std::align_val_t(kCacheLine)); }
};

using AlignedFloats = std::vector<float, AlignedAllocator<float>>;

template <typename Buffer>
void grow(Buffer& buffer, size_t size) {
  if (buffer.size() < size) buffer.resize(size);
}

// Allocates zeroed memory that lives as long as the arena.
// Consecutive allocations are adjacent, so prefetching continues from one matrix into the next.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() {
    for (auto [address, bytes] : regions_) {
      ASAN_UNPOISON_MEMORY_REGION(address, bytes);
      munmap(address, bytes);
    }
  }

  template <typename T>
  T* allocate(size_t count) {
    // The extra byte leaves a gap that the address sanitizer checks.
    const size_t bytes = round_up(count * sizeof(T) + 1, kCacheLine);
    if (bytes > left_) add_region(std::max(bytes, kRegion));
    left_ -= bytes;
    ASAN_POISON_MEMORY_REGION(reinterpret_cast<T*>(next_) + count, bytes - count * sizeof(T));
    return reinterpret_cast<T*>(std::exchange(next_, next_ + bytes));
  }

 private:
  static constexpr size_t kHugePage = 2 << 20;
  static constexpr size_t kRegion = 64 << 20;  // Pages never touched cost nothing.

  static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

  void add_region(size_t bytes) {
    const size_t mapped = bytes + kHugePage;
    void* address =
        mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) throw std::bad_alloc();
    regions_.emplace_back(address, mapped);
#ifdef MADV_HUGEPAGE
    madvise(address, mapped, MADV_HUGEPAGE);
#endif
    next_ = round_up(reinterpret_cast<uintptr_t>(address), kHugePage);
    left_ = bytes;
  }

  std::vector<std::pair<void*, size_t>> regions_;
  uintptr_t next_ = 0;
  size_t left_ = 0;
};

}  // namespace unflicker
