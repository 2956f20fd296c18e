#include "cpu/blas_threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <thread>

namespace mlx_cholesky::cpu {
namespace {

// Accelerate's (from macOS 15) or MKL's, which act on the calling thread. To both, 1 means one
// thread and 0 the default.
int (*set_local_threads)(int);

int environment_limit;

thread_local int depth = 0;

// A forked child gets a new one, since its parent may have held this.
std::mutex* turns = [] {
  pthread_atfork(nullptr, nullptr, [] { turns = new std::mutex; });
  return new std::mutex;
}();

int read_environment_limit() {
  for (const char* name :
       {"VECLIB_MAXIMUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* text = std::getenv(name);
    if (const int limit = text == nullptr ? 0 : std::atoi(text); limit > 0) return limit;
  }
  return std::numeric_limits<int>::max();
}

int cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  static const int all = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return all;
}

}  // namespace

void find_thread_controls(const void* routine) {
  environment_limit = read_environment_limit();
  Dl_info owner;
  if (dladdr(routine, &owner) == 0) return;
  // A handle finds the symbols of the library's dependencies too, and not those of NumPy's BLAS.
  void* library = dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  for (const char* name : {"BLASSetThreading", "MKL_Set_Num_Threads_Local"}) {
    if (void* found = dlsym(library, name))
      set_local_threads = reinterpret_cast<int (*)(int)>(found);
  }
}

int thread_limit() {
  return std::min(cores(), environment_limit);
}

bool can_serialize_blas() {
  return set_local_threads != nullptr;
}

std::unique_lock<std::mutex> take_turn(double multiply_adds) {
  constexpr double kMostSerial = 1 << 15;
  if (multiply_adds <= kMostSerial || can_serialize_blas()) return {};
  return std::unique_lock(*turns);
}

SerialBlas::SerialBlas() {
  if (depth++ == 0 && set_local_threads != nullptr) set_local_threads(1);
}

SerialBlas::~SerialBlas() {
  if (--depth == 0 && set_local_threads != nullptr) set_local_threads(0);
}

}  // namespace mlx_cholesky::cpu
