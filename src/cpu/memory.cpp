#include "cpu/memory.h"

#include <cstdlib>
#include <limits>
#include <sstream>
#include <stdexcept>

#include "mlx/allocator.h"

namespace mlx_cholesky::cpu {
namespace {

// MLX's CPU allocator counts a failed request as memory in use for ever, and from then on holds up
// every evaluation to get under its limit. So the system is asked first about large requests.
bool system_grants(double bytes) {
  if (bytes < 0x1p30) return true;
  if (bytes >= 0x1p63) return false;
  // Volatile, or the compiler assumes success.
  void* volatile trial = std::malloc(static_cast<size_t>(bytes));
  const bool granted = trial != nullptr;
  std::free(trial);
  return granted;
}

[[noreturn]] void refuse(double bytes) {
  std::ostringstream message;
  message.precision(0);
  message << "[malloc] Unable to allocate " << std::fixed << bytes << " bytes.";
  throw std::runtime_error(message.str());
}

}  // namespace

void allocate(mx::array& x) {
  double bytes = static_cast<double>(x.itemsize());  // x.nbytes() may have wrapped around
  for (const int length : x.shape()) bytes *= length;
  if (!system_grants(bytes)) refuse(bytes);
  x.set_data(mx::allocator::malloc(x.nbytes()));
  if (x.nbytes() > 0 && x.buffer().ptr() == nullptr) refuse(bytes);
}

void* Scratch::take(int64_t rows, int64_t columns, int itemsize) {
  if (rows == 0 || columns == 0) return nullptr;
  if (std::max(rows, columns) > std::numeric_limits<int>::max()) {
    refuse(1.0 * itemsize * rows * columns);
  }
  mx::array room({static_cast<int>(rows), static_cast<int>(columns), itemsize}, mx::uint8, nullptr,
                 {});
  allocate(room);
  mx::cpu::get_command_encoder(stream_).add_temporary(room);
  bytes_ += room.nbytes();
  return room.data<uint8_t>();
}

}  // namespace mlx_cholesky::cpu
