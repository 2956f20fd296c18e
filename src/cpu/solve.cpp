// Triangular solves and inverses. A singular matrix gives NaN: left to themselves, some libraries
// skip the division where the numerator is zero.
#include <algorithm>

#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/lapack.h"
#include "cpu/stack.h"

namespace mlx_cholesky::cpu {
namespace {

// The most columns that systems with one matrix are folded into.
constexpr int64_t kMaxFoldedColumns = 1024;

// From this many columns on, a matrix of right-hand sides keeps BLAS busy by itself.
constexpr int kWideColumns = 64;

// Lanes gather each entry of A, which beyond this size costs more than a call to BLAS.
constexpr int kMaxLaneRows = 32;

template <typename T>
bool is_singular(const Matrix<T>& a) {
  for (int64_t k = 0; k < a.rows; ++k) {
    if (a(k, k) == 0) return true;
  }
  return false;
}

template <typename T>
void fail_singular_lanes(const Group<T>& a, const Group<T>& result, Triangle triangle) {
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (is_singular(a[lane])) assign_nan(result[lane], triangle);
  }
}

double solve_cost(double n, double columns) {
  return n * n * columns / 2 + kCostOfEntry * n * (n / 2 + columns);
}

template <typename T>
struct Systems {
  Stack<T> as;
  Triangle triangle;
  bool unit_diagonal;
  Stack<T> bs;
  Stack<T> xs;
};

// Systems that share A are solved in one call, which reads A once. Each run of `run` such systems
// is cut into folds of at most `length`.
struct Folding {
  int64_t folds_in_run() const { return ceil_div(run, length); }

  int64_t run;
  int64_t length;
};

template <typename T>
class Solver {
 public:
  Solver(const Systems<T>& systems, Folding folding, Scratch& scratch)
      : s_(systems), as_(s_.as, s_.triangle, scratch), folding_(folding) {
    const Matrix<T> x = s_.xs[0];
    if (folding.run > 1 && x.columns > 1) transpose_ = scratch.matrix<T>(x.columns, x.rows);
  }

  void operator()(const Team& team, int64_t fold) {
    const int64_t offset = fold % folding_.folds_in_run() * folding_.length;
    const int64_t first = fold / folding_.folds_in_run() * folding_.run + offset;
    const int64_t count = std::min(folding_.length, folding_.run - offset);
    const Matrix<T> a = as_.get(team, first);
    if (!s_.unit_diagonal && is_singular(a)) {
      for (int64_t i = first; i < first + count; ++i) assign_nan(s_.xs[i], Triangle::kFull);
    } else if (count == 1) {
      assign_triangle(team, s_.bs[first], Triangle::kFull, s_.xs[first]);
      trsm(a, s_.triangle, s_.unit_diagonal, s_.xs[first]);
    } else {
      solve_together(a, first, count);
    }
  }

 private:
  // Stored column by column, the right-hand sides form one wide matrix in the result's own memory.
  void solve_together(const Matrix<T>& a, int64_t first, int64_t count) {
    const int64_t n = a.rows, columns = s_.xs[0].columns;
    const auto stored = [&](int64_t i) { return Matrix<T>::packed(s_.xs[i].data, columns, n); };
    for (int64_t i = first; i < first + count; ++i) copy(s_.bs[i].transposed(), stored(i));
    const Matrix<T> wide = Matrix<T>::packed(s_.xs[first].data, count * columns, n).transposed();
    trsm(a, s_.triangle, s_.unit_diagonal, wide);
    if (columns == 1) return;
    for (int64_t i = first; i < first + count; ++i) {
      copy(stored(i), transpose_);
      copy(transpose_.transposed(), s_.xs[i]);
    }
  }

  Systems<T> s_;
  BlasOperand<T> as_;
  Folding folding_;
  Matrix<T> transpose_{};
};

template <typename T>
void queue_solves(const Systems<T>& s, mx::Stream stream) {
  const int64_t n = s.xs[0].rows, columns = s.xs[0].columns;
  const int64_t run = columns < kWideColumns ? s.as.repeats() : 1;
  if (n <= kMaxLaneRows && columns * run < kWideColumns) {
    return queue_batch(stream, s.xs.groups(), solve_cost(n, columns) * kLanes<T>, [&](Scratch&) {
      return [s](const Team&, int64_t group) {
        const Group<T> a = s.as.group(group), x = s.xs.group(group);
        lanes::solve(a, s.triangle, s.unit_diagonal, s.bs.group(group), x);
        if (!s.unit_diagonal) fail_singular_lanes(a, x, Triangle::kFull);
      };
    });
  }
  const Folding folding{run, std::clamp<int64_t>(kMaxFoldedColumns / columns, 1, run)};
  queue_batch(stream, s.xs.size() / run * folding.folds_in_run(),
              solve_cost(n, columns * folding.length),
              [&](Scratch& scratch) { return Solver<T>(s, folding, scratch); });
}

template <typename T>
void queue_inverses(const Stack<T>& ls, const Stack<T>& ws, mx::Stream stream) {
  const double n = static_cast<double>(ws[0].rows), cost = n * n * (n / 6 + kCostOfEntry);
  if (n <= lanes::kMaxRows) {
    return queue_batch(stream, ws.groups(), cost * kLanes<T>, [&](Scratch&) {
      return [=](const Team&, int64_t group) {
        const Group<T> l = ls.group(group), w = ws.group(group);
        lanes::invert(l, w);
        fail_singular_lanes(l, w, Triangle::kLower);
      };
    });
  }
  queue_batch(stream, ws.size(), cost, [&](Scratch&) {
    return [=](const Team& team, int64_t i) {
      if (is_singular(ls[i])) return assign_nan(ws[i], Triangle::kLower);
      assign_triangle(team, ls[i], Triangle::kLower, ws[i]);
      trtri(ws[i]);
      zero_outside(team, ws[i], Triangle::kLower);
    };
  });
}

}  // namespace

void solve(const mx::array& a, Triangle triangle, bool unit_diagonal, const mx::array& b,
           mx::array& x, mx::Stream stream) {
  allocate(x);
  if (x.size() == 0) return;
  with_element_type(x, [&]<typename T>(T) {
    queue_solves(Systems<T>{{a, x}, triangle, unit_diagonal, {b, x}, Stack<T>(x)}, stream);
  });
}

void invert(const mx::array& l, mx::array& w, mx::Stream stream) {
  allocate(w);
  if (w.size() == 0) return;
  with_element_type(w, [&]<typename T>(T) { queue_inverses(Stack<T>(l, w), Stack<T>(w), stream); });
}

}  // namespace mlx_cholesky::cpu
