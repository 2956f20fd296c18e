// F F^T ~ A, where each step takes the largest remaining diagonal entry as its pivot p:
//
//     f = (S[:, p] - P P[p, :]^T) / sqrt(pivot).
//
// P is the panel of the latest columns of F, and S is A less the earlier ones. When a panel is
// full, its pivots' rows and columns are squeezed out of S, and P P^T is subtracted from the rest.
// The first panel is wide and reads A itself, so that a low rank costs O(n rank^2).
//
// LAPACK's pstrf has no limit on the rank, and its swaps change which pivot wins a tie. Here the
// rows stay in order.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/lapack.h"
#include "cpu/stack.h"
#include "metal/common/rules.h"

namespace mlx_cholesky::cpu {
namespace {

// For an S of this size. A deep panel lets syrk run near its peak, but leaves more to gemv.
int64_t panel_width(int64_t size) {
  return size > 256 ? 64 : 32;
}

// The first panel ends when its steps have cost about as much as a copy of A and a product would.
constexpr int64_t kRowsPerFirstColumn = 16;

// The rows that a thread takes in a step, and the fewest that are worth a call to gemv.
constexpr int64_t kRowsPerPiece = 4096, kMinBlasRows = 12;

// The mean distance between pivots from which memmove beats moving entries one by one.
constexpr int64_t kMinRun = 8;

template <typename T>
bool all_finite(const T* x, int64_t length) {
  Vector<T> zeros{};
  int64_t i = 0;
  for (; i + kLanes<T> <= length; i += kLanes<T>) zeros += load_vector(x + i) * 0;
  T zero = 0;
  for (; i < length; ++i) zero += x[i] * 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) zero += zeros[lane];
  return zero == 0;
}

template <typename T>
class Pivoter {
 public:
  Pivoter(const Stack<T>& as, double tol, const Stack<T>& factors, int32_t* pivots, int32_t* ranks,
          Scratch& scratch)
      : as_(as),
        factors_(factors),
        tol_(tol),
        pivots_(pivots),
        ranks_(ranks),
        n_(factors[0].rows),
        limit_(factors[0].columns),
        first_width_(first_width(n_, limit_)),
        panel_(scratch.matrix<T>(first_width_, n_)),
        complement_(
            scratch.matrix<T>(first_width_ < limit_ ? n_ - first_width_ : 0, n_ - first_width_)),
        pivot_row_(scratch.vector<T>(first_width_)),
        diagonal_(scratch.vector<T>(n_)),
        squares_(scratch.vector<double>(n_)),
        rows_(scratch.vector<int32_t>(n_)),
        taken_(scratch.vector<int32_t>(first_width_)),
        kept_(scratch.vector<int32_t>(complement_.rows)) {}

  void operator()(const Team& team, int64_t index) {
    const Matrix<T> f = factors_[index];
    int32_t* pivots = pivots_ + index * limit_;
    const int64_t rank = factor(team, as_[index], f, pivots);
    if (rank == kFailed) assign_nan(f, Triangle::kFull);
    ranks_[index] = static_cast<int32_t>(std::max<int64_t>(rank, 0));
    std::fill(pivots + ranks_[index], pivots + limit_, -1);
  }

 private:
  static constexpr int64_t kFailed = -1;

  // In `squares_`, this marks a position that the panel has taken. Comparisons pass it over.
  static constexpr double kTaken = std::numeric_limits<double>::quiet_NaN();

  static int64_t first_width(int64_t n, int64_t limit) {
    const int64_t width = std::max(panel_width(n), n / kRowsPerFirstColumn);
    return limit <= width + panel_width(n) ? limit : width;
  }

  // What the remaining diagonal offers.
  struct Candidate {
    T largest = 0;  // of the remainders that exceed their tolerance
    int64_t position = 0;
    T noise = 0;  // the size of the most negative remainder that its row's slack does not excuse
  };

  // A remainder is the difference of two numbers of type T. So it is zero, or no smaller than their
  // rounding error, and dividing by its root cannot magnify other rounding errors by much.
  Candidate candidate() const {
    const T fraction = chol::pivot_slack(n_, std::numeric_limits<T>::epsilon());
    const double tol = tol_ * scale_;
    Candidate best;
    for (int64_t i = 0; i < size_; ++i) {
      const T remainder = diagonal_[i] - static_cast<T>(squares_[i]);
      if (!(remainder > best.largest || -remainder > best.noise)) continue;
      const T slack = fraction * std::max(diagonal_[i], T{0});
      if (remainder > (tol < 0 ? slack : tol)) best = {remainder, i, best.noise};
      if (-remainder > slack) best.noise = -remainder;
    }
    return best;
  }

  // Returns the rank.
  int64_t factor(const Team& team, const Matrix<T>& a, const Matrix<T>& f, int32_t* pivots) {
    if (!start(a)) return kFailed;
    Candidate best = candidate();
    const double limit = chol::indefinite_limit<double>(best.largest, tol_ * scale_);
    for_each_band(team, f, [&](int64_t top, int64_t height) {
      std::fill_n(&f(top, 0), height * limit_, T{0});
    });
    int64_t rank = 0;
    for (; rank < limit_; ++rank) {
      // By default, a pivot must also stand out from the noise that has made others negative.
      if (best.largest <= (tol_ < 0 ? best.noise : 0)) break;
      if (width_ == (rank == width_ ? first_width_ : panel_width(size_))) {
        store_panel(team, f, rank);
        subtract_panel();
        best = candidate();
      }
      pivots[rank] = rows_[best.position];
      if (!add_column(team, best.position, std::sqrt(best.largest))) return kFailed;
      best = candidate();
    }
    store_panel(team, f, rank);
    for (int64_t i = 0; i < size_; ++i) {
      if (chol::is_indefinite<double>(diagonal_[i] - squares_[i], diagonal_[i], limit))
        return kFailed;
    }
    return rank;
  }

  // Returns whether the diagonal is finite.
  bool start(const Matrix<T>& a) {
    s_ = a;
    size_ = n_;
    width_ = 0;
    std::iota(rows_, rows_ + n_, 0);
    T largest = 0;
    for (int64_t i = 0; i < n_; ++i) largest = std::max(largest, std::abs(a(i, i)));
    // The entries that matter in a tiny matrix would be subnormal. This is an even power of two.
    constexpr T kSmall = std::is_same_v<T, float> ? 0x1p-64 : 0x1p-512;
    scale_ = s_scale_ = largest < kSmall ? 1 / kSmall : 1;
    for (int64_t i = 0; i < n_; ++i) diagonal_[i] = a(i, i) * scale_;
    std::fill_n(squares_, n_, 0.0);
    return all_finite(diagonal_, n_);
  }

  // Returns whether the column is finite.
  bool add_column(const Team& team, int64_t p, T root) {
    T* column = &panel_(width_, 0);
    for (int64_t j = 0; j < width_; ++j) pivot_row_[j] = panel_(j, p);
    team.for_each_run(
        size_, kRowsPerPiece, [&, s = s_, scale = s_scale_](int64_t top, int64_t height) {
          const int64_t bottom = top + height, middle = std::clamp(p, top, bottom);
          for (int64_t i = top; i < middle; ++i) column[i] = s(p, i) * scale;
          for (int64_t i = middle; i < bottom; ++i) column[i] = s(i, p) * scale;
          if (width_ > 0 && height >= kMinBlasRows) {
            gemv(panel_.block(0, top, width_, height).transposed(), pivot_row_, column + top);
          } else {
            for (int64_t i = top; i < bottom; ++i) {
              T sum = 0;
              for (int64_t j = 0; j < width_; ++j) sum += panel_(j, i) * pivot_row_[j];
              column[i] -= sum;
            }
          }
          for (int64_t i = top; i < bottom; ++i) {
            column[i] /= root;
            squares_[i] += double{column[i]} * column[i];
          }
        });
    for (int64_t t = 0; t < width_; ++t) column[taken_[t]] = 0;
    column[p] = root;
    squares_[p] = kTaken;
    taken_[width_++] = static_cast<int32_t>(p);
    return all_finite(column, size_);
  }

  // The panel becomes the columns of F that end at `rank`.
  void store_panel(const Team& team, const Matrix<T>& f, int64_t rank) const {
    if (width_ == 0) return;
    const T unscale = 1 / std::sqrt(scale_);
    team.for_each_run(size_, items_per_piece(kCostOfEntry * width_),
                      [&](int64_t top, int64_t height) {
                        // A few columns at a time, as in copy_rows.
                        for (int64_t left = 0; left < width_; left += 8) {
                          for (int64_t i = top; i < top + height; ++i) {
                            T* to = &f(rows_[i], rank - width_);
                            for (int64_t j = left; j < std::min(left + 8, width_); ++j)
                              to[j] = panel_(j, i) * unscale;
                          }
                        }
                      });
  }

  // Moves the entries at the first `count` kept positions to the front of `to`, which may be
  // `from`.
  template <typename U>
  void squeeze(const U* from, int64_t stride, U* to, int64_t count) const {
    if (stride != 1 || size_ < kMinRun * width_) {
      for (int64_t i = 0; i < count; ++i) to[i] = from[kept_[i] * stride];
      return;
    }
    for (int64_t t = 0, first = 0; first < count; ++t) {
      const int64_t last = t == width_ ? count : std::min(taken_[t] - t, count);
      std::memmove(to + first, from + first + t, (last - first) * sizeof(U));
      first = last;
    }
  }

  void subtract_panel() {
    int64_t left = 0;
    for (int32_t i = 0; i < size_; ++i) {
      (std::isnan(squares_[i]) ? taken_[i - left] : kept_[left++]) = i;
    }
    for (int64_t i = 0; i < left; ++i) {
      T* row = &complement_(i, 0);
      squeeze(&s_(kept_[i], 0), s_.column_stride, row, i + 1);
      if (s_scale_ == 1) continue;
      for (int64_t j = 0; j <= i; ++j) row[j] *= s_scale_;
    }
    for (int64_t j = 0; j < width_; ++j) squeeze(&panel_(j, 0), 1, &panel_(j, 0), left);
    squeeze(diagonal_, 1, diagonal_, left);
    squeeze(squares_, 1, squares_, left);
    squeeze(rows_, 1, rows_, left);
    size_ = left;
    s_ = complement_.block(0, 0, size_, size_);
    s_scale_ = 1;
    syrk(panel_.block(0, 0, width_, size_).transposed(), s_);
    width_ = 0;
  }

  Stack<T> as_, factors_;
  double tol_;
  int32_t* pivots_;
  int32_t* ranks_;
  int64_t n_, limit_, first_width_;

  // A position is a row's place in S.
  Matrix<T> panel_;       // P^T
  Matrix<T> complement_;  // holds S after the first panel
  T* pivot_row_;          // P[p, :]
  T* diagonal_;           // of A
  double* squares_;       // the sum over each row of F
  int32_t* rows_;         // the row of A at each position
  int32_t* taken_;        // the positions of the panel's pivots
  int32_t* kept_;         // the other positions, once the panel is full
  Matrix<T> s_{};
  int64_t size_ = 0, width_ = 0;  // of S and of P
  T scale_ = 1;                   // all work is on A times this
  T s_scale_ = 1;                 // what S's entries still lack of that
};

}  // namespace

void pivoted(const mx::array& a, double tol, mx::array& factor, mx::array& pivots, mx::array& rank,
             mx::Stream stream) {
  allocate(factor);
  allocate(pivots);
  allocate(rank);
  if (factor.size() == 0) return queue_fill(stream, rank, int32_t{0});
  with_element_type(factor, [&]<typename T>(T) {
    const Stack<T> as(a, factor), factors(factor);
    const double n = factor.shape(-2), limit = factor.shape(-1),
                 cost = n * limit * (limit / 3 + 4 * kCostOfEntry);
    queue_batch(stream, factors.size(), cost, [&](Scratch& scratch) {
      return Pivoter<T>(as, tol, factors, pivots.data<int32_t>(), rank.data<int32_t>(), scratch);
    });
  });
}

}  // namespace mlx_cholesky::cpu
