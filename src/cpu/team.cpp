#include "cpu/team.h"

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>

#include "cpu/blas_threads.h"

namespace mlx_cholesky::cpu {
namespace {

struct Loop {
  void take_pieces(int member) {
    for (int64_t piece; (piece = next++) < count;) body(piece, member);
  }

  const std::function<void(int64_t, int)>& body;
  const int64_t count;
  const int places;  // for helpers
  std::atomic<int64_t> next = 0;
  int joined = 0;  // the pool's mutex guards these two
  int working = 0;
};

// A caller takes pieces itself and never waits for a helper to arrive. So a loop finishes even if
// other streams have all the helpers, or the system grants none.
class Pool {
 public:
  void run(Loop& loop) {
    std::unique_lock lock(mutex_);
    grow(loop.places);
    open_.push_back(&loop);
    lock.unlock();
    for (int i = 0; i < loop.places; ++i) opened_.notify_one();
    const SerialBlas serial;
    loop.take_pieces(0);
    lock.lock();
    open_.remove(&loop);
    left_.wait(lock, [&] { return loop.working == 0; });
  }

 private:
  void grow(int helpers) {
    try {
      for (; helpers_ < helpers; ++helpers_) std::thread(&Pool::help, this).detach();
    } catch (const std::system_error&) {  // out of threads: go on with those that there are
    }
  }

  void help() {
    const SerialBlas serial;
    std::unique_lock lock(mutex_);
    while (true) {
      opened_.wait(lock, [&] { return !open_.empty(); });
      Loop& loop = *open_.front();
      const int member = ++loop.joined;
      if (member == loop.places) open_.pop_front();
      ++loop.working;
      lock.unlock();
      loop.take_pieces(member);
      lock.lock();
      if (--loop.working == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable opened_, left_;
  std::list<Loop*> open_;  // the loops with a free place
  int helpers_ = 0;
};

// Never destroyed, since its helpers sleep until the process ends. A forked child has none of them,
// and gets a new pool.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

void Team::share(int64_t count, const std::function<void(int64_t, int)>& f) const {
  Loop loop{f, count, static_cast<int>(std::min<int64_t>(size_, count)) - 1};
  loop.places > 0 ? pool->run(loop) : loop.take_pieces(0);
}

}  // namespace mlx_cholesky::cpu
