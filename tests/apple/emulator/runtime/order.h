// Which earlier accesses does Metal order before the running thread's next one?
//
// A clock ticks whenever a dispatch, a threadgroup or a simdgroup's turn begins, and at every
// barrier. An access is stamped with the time and its thread. Everything runs in sequence, so the
// time alone tells who else made an access, and which barriers have come since:
//
//   barrier          dispatch           threadgroup     threadgroup     this simdgroup's
//   in the encoder   begins             begins          barrier         turn       now
//   -------|------------|-------------------|----------------|--------------|-------|-->
//   ordered  other        other               ordered          other          ordered by a
//            dispatches   threadgroups                         simdgroups     simdgroup barrier
#pragma once

#include <cstdint>

#include "runtime/kernel.h"

namespace emulator {

// From the top: the time, a flag, the thread. Zero means never.
using Stamp = uint64_t;

class Order {
 public:
  static constexpr Stamp kThreadBits = kMaxThreads - 1;
  static constexpr Stamp kSeveralLanes = kMaxThreads;  // Other lanes read at the same time.
  static constexpr Stamp kTick = 2 * kMaxThreads;

  void begin_dispatch(bool after_barrier) {
    dispatch_ = tick();
    if (after_barrier) encoder_barrier_ = dispatch_;
  }
  void begin_threadgroup() {
    threadgroup_ = tick();
    threadgroup_barrier(kDeviceFence | kThreadgroupFence);
  }
  void threadgroup_barrier(int fences) { interval_ = fence(threadgroup_fences_, fences); }
  void resume_simdgroup() { turn_ = tick(); }
  void simdgroup_barrier(int fences) { fence(simdgroup_fences_[thread_ / kLanes], fences); }
  void set_thread(unsigned thread) { thread_ = thread; }

  Stamp stamp() const { return now_ | thread_; }
  bool in_this_dispatch(Stamp access) const { return access >= dispatch_; }
  bool in_this_threadgroup(Stamp access) const { return access >= threadgroup_; }

  // A store is seen by another thread only after a barrier that names its address space.
  template <int space>
  bool sees(Stamp write) const {
    if (write < threadgroup_) return write < encoder_barrier_;
    if (write < threadgroup_fences_[space]) return true;
    const unsigned writer = write & kThreadBits;
    return writer == thread_ || (writer / kLanes == thread_ / kLanes &&
                                 write < simdgroup_fences_[thread_ / kLanes][space]);
  }

  // A load is over after any barrier. Threadgroup memory has no past before its threadgroup.
  template <int space>
  bool follows(Stamp read) const {
    if (read >= turn_) return read < now_ || read == stamp();
    if (read >= threadgroup_) return read < interval_;
    return space == kThreadgroupFence || read < encoder_barrier_;
  }

  // One stamp stands for all of a word's readers. A load that is not over stays, because whichever
  // store conflicts with the new load conflicts with that one too.
  template <int space>
  void add_reader(Stamp& read) const {
    if (follows<space>(read)) {
      read = stamp();
    } else if (read >= now_) {
      read |= kSeveralLanes;
    }
  }

 private:
  using Fences = Stamp[kThreadgroupFence + 1];  // When each address space was last fenced.

  Stamp tick() { return now_ += kTick; }
  Stamp fence(Fences& times, int fences) {
    tick();
    if (fences & kDeviceFence) times[kDeviceFence] = now_;
    if (fences & kThreadgroupFence) times[kThreadgroupFence] = now_;
    return now_;
  }

  Stamp now_ = 0, encoder_barrier_ = 0, dispatch_ = 0, threadgroup_ = 0, interval_ = 0, turn_ = 0;
  unsigned thread_ = 0;
  Fences threadgroup_fences_{};
  Fences simdgroup_fences_[kMaxThreads / kLanes]{};
};

inline constinit Order order;

}  // namespace emulator
