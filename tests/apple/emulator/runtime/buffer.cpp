#include "runtime/buffer.h"

#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace emulator {

namespace mx = mlx::core;

std::shared_ptr<Buffer> Buffer::of(const mx::array& a) {
  static std::mutex mutex;
  static std::map<const void*, std::shared_ptr<Buffer>> known;
  const std::lock_guard lock(mutex);

  const auto& data = a.data_shared_ptr();
  const auto found = known.find(data.get());
  if (found != known.end() && !found->second->data.expired()) return found->second;
  std::erase_if(known, [](const auto& entry) { return entry.second->data.expired(); });

  auto buffer = std::make_shared<Buffer>();
  buffer->data = data;
  buffer->origin = static_cast<char*>(mx::allocator::Buffer(a.buffer()).raw_ptr());
  return known[data.get()] = buffer;
}

void Buffer::bind(const mx::array& a, bool output) {
  if (bound.exchange(true)) return;
  // An output holds values only if it has taken over another array's buffer.
  initialised = output ? data.use_count() > 1 : a.status() != mx::array::Status::unscheduled;
  if (initialised || !origin) return;
  bytes = a.buffer_size();
  scratch = !a.has_primitive() && data.use_count() == 1;
}

std::shared_ptr<void> Buffer::acquire() {
  // A GPU starts only after eval_gpu has returned, whereas the CPU stream may start at once. So
  // wait to see whether scratch memory is handed over or dropped. If neither happens, something
  // else holds it.
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  while (scratch && !kept && !data.expired() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(100us);
  }
  kept = true;

  auto allocation = data.lock();
  if (allocation && !std::exchange(used, true) && bytes) std::memset(origin, kPoisonByte, bytes);
  return allocation;
}

namespace {
std::mutex skew_mutex;
std::map<const void*, unsigned> skews;
}  // namespace

// Tests call this through ctypes, to have an allocation start so many bytes past a multiple of 16,
// as memory that is borrowed from NumPy may.
extern "C" [[gnu::visibility("default")]] void emulator_set_skew(const void* origin,
                                                                 unsigned bytes) {
  const std::lock_guard lock(skew_mutex);
  skews[origin] = bytes;
}

unsigned skew_of(const void* origin) {
  const std::lock_guard lock(skew_mutex);
  const auto found = skews.find(origin);
  return found == skews.end() ? 0 : found->second;
}

Cell* Buffer::history(size_t end) {
  const size_t words = (end + kWordBytes - 1) / kWordBytes;
  if (cells.size() < words) cells.resize(words);
  return cells.data();
}

}  // namespace emulator
