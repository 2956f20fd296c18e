#include "cpu/lapack.h"

#include <atomic>
#include <bit>
#include <mutex>
#include <string>
#include <type_traits>

#include "cpu/blas_threads.h"

namespace mlx_cholesky::cpu {
namespace {

// SciPy can be built with 32-bit or with 64-bit integers. Ours are passed by address and are never
// negative, so on a little-endian machine the wider type serves both.
using Int = int64_t;
static_assert(std::endian::native == std::endian::little);

using Flag = const char*;
using Size = const Int*;

template <typename T>
struct Routines {
  void (*potrf)(Flag uplo, Size n, T* a, Size lda, Int* info);
  void (*trtri)(Flag uplo, Flag diag, Size n, T* a, Size lda, Int* info);
  void (*trsv)(Flag uplo, Flag trans, Flag diag, Size n, const T* a, Size lda, T* x, Size incx);
  void (*trsm)(Flag side, Flag uplo, Flag trans, Flag diag, Size m, Size n, const T* alpha,
               const T* a, Size lda, T* b, Size ldb);
  void (*gemm)(Flag transa, Flag transb, Size m, Size n, Size k, const T* alpha, const T* a,
               Size lda, const T* b, Size ldb, const T* beta, T* c, Size ldc);
  void (*syrk)(Flag uplo, Flag trans, Size n, Size k, const T* alpha, const T* a, Size lda,
               const T* beta, T* c, Size ldc);
  void (*gemv)(Flag trans, Size m, Size n, const T* alpha, const T* a, Size lda, const T* x,
               Size incx, const T* beta, T* y, Size incy);
};

template <typename T>
Routines<T> routines;

template <typename T>
Routines<T> find_routines(RoutineFinder find) {
  const auto bind = [find]<typename F>(F& slot, const char* module, const char* name) {
    const std::string routine = std::string(1, std::is_same_v<T, float> ? 's' : 'd') + name;
    slot = reinterpret_cast<F>(find(module, routine.c_str()));
  };
  constexpr const char* kLapack = "scipy.linalg.cython_lapack";
  constexpr const char* kBlas = "scipy.linalg.cython_blas";
  Routines<T> found{};
  bind(found.potrf, kLapack, "potrf");
  bind(found.trtri, kLapack, "trtri");
  bind(found.trsv, kBlas, "trsv");
  bind(found.trsm, kBlas, "trsm");
  bind(found.gemm, kBlas, "gemm");
  bind(found.syrk, kBlas, "syrk");
  bind(found.gemv, kBlas, "gemv");
  return found;
}

// How a view looks to Fortran, which sees a matrix with unbroken rows as its transpose.
struct Layout {
  template <typename T>
  explicit Layout(const Matrix<T>& m) : is_transposed(!m.is_column_major()) {
    const Matrix<T> stored = is_transposed ? m.transposed() : m;
    leading = stored.columns == 1 ? stored.rows : stored.column_stride;
  }

  Flag uplo(Triangle triangle) const {
    return (triangle == Triangle::kLower) != is_transposed ? "L" : "U";
  }

  // The flags that make a routine apply the matrix, and its transpose.
  Flag plain() const { return is_transposed ? "T" : "N"; }
  Flag transposed() const { return is_transposed ? "N" : "T"; }

  bool is_transposed;
  Int leading;
};

}  // namespace

void load_lapack(RoutineFinder find) {
  static std::atomic<bool> loaded = false;
  static std::once_flag once;
  if (loaded) return;
  // An import lets other Python threads run, so holding a lock across it could deadlock.
  const auto singles = find_routines<float>(find);
  const auto doubles = find_routines<double>(find);
  std::call_once(once, [&] {
    routines<float> = singles;
    routines<double> = doubles;
    find_thread_controls(reinterpret_cast<const void*>(singles.gemm));
    loaded = true;
  });
}

template <typename T>
int64_t potrf(const Matrix<T>& a) {
  const Layout layout(a);
  Int info = 0;
  // In float32, potrf stays on one thread below 128 rows.
  const bool is_small = std::is_same_v<T, float> && a.rows < 128;
  const auto turn = take_turn(is_small ? 0 : 1.0 * a.rows * a.rows * a.rows);
  routines<T>.potrf(layout.uplo(Triangle::kLower), &a.rows, a.data, &layout.leading, &info);
  return info;
}

template <typename T>
void trtri(const Matrix<T>& l) {
  const Layout layout(l);
  Int info = 0;
  const auto turn = take_turn(1.0 * l.rows * l.rows * l.rows);
  routines<T>.trtri(layout.uplo(Triangle::kLower), "N", &l.rows, l.data, &layout.leading, &info);
}

template <typename T>
void trsm(const Matrix<T>& a, Triangle triangle, bool unit_diagonal, const Matrix<T>& x) {
  const Layout al(a), xl(x);
  const Flag uplo = al.uplo(triangle), diag = unit_diagonal ? "U" : "N";
  const T one = 1;
  const auto turn = take_turn(1.0 * x.rows * x.rows * x.columns);
  if (xl.is_transposed) {  // X^T = X^T A^-T
    routines<T>.trsm("R", uplo, al.transposed(), diag, &x.columns, &x.rows, &one, a.data,
                     &al.leading, x.data, &xl.leading);
  } else if (x.columns > 1) {
    routines<T>.trsm("L", uplo, al.plain(), diag, &x.rows, &x.columns, &one, a.data, &al.leading,
                     x.data, &xl.leading);
  } else {  // trsm would repack all of A to use it once
    const Int step = 1;
    routines<T>.trsv(uplo, al.plain(), diag, &x.rows, a.data, &al.leading, x.data, &step);
  }
}

// C^T = B^T A^T
template <typename T>
void gemm(T alpha, const Matrix<T>& a, const Matrix<T>& b, T beta, const Matrix<T>& c) {
  if (!c.transposed().is_column_major()) {
    return gemm(alpha, b.transposed(), a.transposed(), beta, c.transposed());
  }
  const Layout al(a), bl(b), cl(c.transposed());
  // gemm stays on one thread up to eight times the work of the others.
  const auto turn = take_turn(c.rows / 8.0 * c.columns * a.columns);
  routines<T>.gemm(bl.transposed(), al.transposed(), &c.columns, &c.rows, &a.columns, &alpha,
                   b.data, &bl.leading, a.data, &al.leading, &beta, c.data, &cl.leading);
}

template <typename T>
void syrk(const Matrix<T>& a, const Matrix<T>& c) {
  const Layout al(a), cl(c);
  const T one = 1, minus_one = -1;
  const auto turn = take_turn(1.0 * c.rows * c.rows * a.columns);
  routines<T>.syrk(cl.uplo(Triangle::kLower), al.plain(), &c.rows, &a.columns, &minus_one, a.data,
                   &al.leading, &one, c.data, &cl.leading);
}

template <typename T>
void gemv(const Matrix<T>& a, const T* x, T* y) {
  const Layout al(a);
  const Matrix<T> stored = al.is_transposed ? a.transposed() : a;
  const T one = 1, minus_one = -1;
  const Int step = 1;
  const auto turn = take_turn(1.0 * a.rows * a.columns);
  routines<T>.gemv(al.plain(), &stored.rows, &stored.columns, &minus_one, a.data, &al.leading, x,
                   &step, &one, y, &step);
}

template int64_t potrf(const Matrix<float>&);
template int64_t potrf(const Matrix<double>&);
template void trtri(const Matrix<float>&);
template void trtri(const Matrix<double>&);
template void trsm(const Matrix<float>&, Triangle, bool, const Matrix<float>&);
template void trsm(const Matrix<double>&, Triangle, bool, const Matrix<double>&);
template void gemm(float, const Matrix<float>&, const Matrix<float>&, float, const Matrix<float>&);
template void gemm(double, const Matrix<double>&, const Matrix<double>&, double,
                   const Matrix<double>&);
template void syrk(const Matrix<float>&, const Matrix<float>&);
template void syrk(const Matrix<double>&, const Matrix<double>&);
template void gemv(const Matrix<float>&, const float*, float*);
template void gemv(const Matrix<double>&, const double*, double*);

}  // namespace mlx_cholesky::cpu
