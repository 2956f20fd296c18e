#include "cpu/blas_threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <mutex>
#include <thread>

namespace mlx_cholesky::cpu {
namespace {

// OpenBLAS's controls, which act on the whole process.
int (*get_process_threads)();
void (*set_process_threads)(int);

// Accelerate's (from macOS 15) or MKL's, which act on the calling thread. To both, 1 means one
// thread and 0 the default.
int (*set_local_threads)(int);

int environment_limit;

std::mutex mutex;   // guards the next two
int holders = 0;    // the threads that are inside a SerialBlas
int users_threads;  // OpenBLAS's setting before the first of them

thread_local int depth = 0;

template <typename F>
void bind(F& slot, void* library, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (slot == nullptr) slot = reinterpret_cast<F>(dlsym(library, name));
  }
}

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

// A setting that the user has made in the meantime stands.
void restore_process_threads() {
  if (get_process_threads() == 1) set_process_threads(users_threads);
}

// The holders do not exist in a forked child.
void release_in_child() {
  if (holders > 0) restore_process_threads();
  holders = 0;
  mutex.unlock();
}

}  // namespace

void find_thread_controls(const void* routine) {
  environment_limit = read_environment_limit();
  Dl_info owner;
  if (dladdr(routine, &owner) == 0) return;
  // A handle finds the symbols of the library's dependencies too, and not those of NumPy's BLAS.
  void* library = dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  bind(set_local_threads, library, {"BLASSetThreading", "MKL_Set_Num_Threads_Local"});
  bind(get_process_threads, library,
       {"scipy_openblas_get_num_threads", "scipy_openblas_get_num_threads64_",
        "openblas_get_num_threads"});
  bind(set_process_threads, library,
       {"scipy_openblas_set_num_threads", "scipy_openblas_set_num_threads64_",
        "openblas_set_num_threads"});
  if (cuts_matrices()) {
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, release_in_child);
  }
}

bool cuts_matrices() {
  return get_process_threads != nullptr && set_process_threads != nullptr;
}

int thread_limit() {
  if (!cuts_matrices()) return std::min(cores(), environment_limit);
  // OpenBLAS has read the environment itself, and also knows of threadpoolctl's limits.
  const std::lock_guard lock(mutex);
  return std::clamp(holders > 0 ? users_threads : get_process_threads(), 1, cores());
}

SerialBlas::SerialBlas() {
  if (depth++ > 0) return;
  if (cuts_matrices()) {
    const std::lock_guard lock(mutex);
    if (holders++ == 0) users_threads = get_process_threads();
    set_process_threads(1);  // on every thread, for the builds of OpenBLAS that use OpenMP
  } else if (set_local_threads != nullptr) {
    set_local_threads(1);
  }
}

SerialBlas::~SerialBlas() {
  if (--depth > 0) return;
  if (cuts_matrices()) {
    const std::lock_guard lock(mutex);
    if (--holders == 0) restore_process_threads();
  } else if (set_local_threads != nullptr) {
    set_local_threads(0);
  }
}

}  // namespace mlx_cholesky::cpu
