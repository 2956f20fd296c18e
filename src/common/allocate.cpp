#include "common/allocate.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "mlx/allocator.h"

namespace mlx_cholesky {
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

// On Linux, touching each small page of a fresh result can take longer than factoring it. NumPy
// gives the same advice for its arrays.
void prefer_huge_pages([[maybe_unused]] mlx::core::array& x) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  if (x.nbytes() < 2 * kPage) return;
  const auto start = reinterpret_cast<uintptr_t>(x.data<char>());
  const uintptr_t first = (start + kPage - 1) / kPage * kPage;
  madvise(reinterpret_cast<void*>(first), (start + x.nbytes() - first) / kPage * kPage,
          MADV_HUGEPAGE);
#endif
}

[[noreturn]] void refuse(double bytes) {
  std::ostringstream message;
  message.precision(0);
  message << "[malloc] Unable to allocate " << std::fixed << bytes << " bytes.";
  throw std::runtime_error(message.str());
}

}  // namespace

void allocate(mlx::core::array& x) {
  double bytes = static_cast<double>(x.itemsize());  // x.nbytes() may have wrapped around
  for (const int length : x.shape()) bytes *= length;
  if (!system_grants(bytes)) refuse(bytes);
  x.set_data(mlx::core::allocator::malloc(x.nbytes()));
  if (x.nbytes() > 0 && x.buffer().ptr() == nullptr) refuse(bytes);
  prefer_huge_pages(x);
}

}  // namespace mlx_cholesky
