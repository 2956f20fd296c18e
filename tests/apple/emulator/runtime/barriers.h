// Where MLX's Metal encoder puts barriers. Dispatches run concurrently unless one binds a buffer
// that another has bound as an output since the last barrier, or binds as an output a buffer that
// another has bound at all. Only bindings made for that very dispatch count.
#pragma once

#include <unordered_set>
#include <utility>

namespace emulator {

class Barriers {
 public:
  void bind(const void* buffer, bool output) {
    needed_ |= earlier_.outputs.contains(buffer);
    next_.bound.insert(buffer);
    if (!output) return;
    if (concurrent_) {
      concurrent_outputs_.insert(buffer);
    } else {
      needed_ |= earlier_.bound.contains(buffer);
      next_.outputs.insert(buffer);
    }
  }

  // Whether a barrier comes before the dispatch whose buffers have just been bound.
  bool dispatch() {
    if (needed_) earlier_ = {};
    earlier_.bound.merge(next_.bound);
    earlier_.outputs.merge(next_.outputs);
    next_ = {};
    const bool barrier = needed_ || forced_;
    needed_ = forced_ = false;
    return barrier;
  }

  // An explicit barrier, which leaves MLX's bookkeeping as it was.
  void force() { forced_ = true; }

  // In a concurrent section the caller vouches that outputs do not conflict.
  void begin_concurrent() { concurrent_ = true; }
  void end_concurrent() {
    concurrent_ = false;
    earlier_.outputs.merge(concurrent_outputs_);
    concurrent_outputs_.clear();
  }

 private:
  using Set = std::unordered_set<const void*>;
  struct Bindings {
    Set bound, outputs;
  };

  Bindings earlier_, next_;
  Set concurrent_outputs_;
  bool needed_ = false, forced_ = false, concurrent_ = false;
};

}  // namespace emulator
