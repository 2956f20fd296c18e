// The factor of L L^T + V V^T or of L L^T - V V^T, by one reflection for each column. Reflection j
// folds row j of V, called v, into the diagonal entry d, and gives the root r = sqrt(d^2 +- v.v).
// With y = v / (d + r), it takes each later row's entry l and its row w of V to
//
//     l' = (d l +- (d + r) w.y) / r,     w' = w - (l + l') y.
//
// This is LAPACK's tpqrt with a positive diagonal, and its hyperbolic twin, which LAPACK lacks. The
// second formula uses l', which keeps a downdate stable.
//
// The rows are cut into strips. A strip makes its own reflections, and then the later strips apply
// them side by side, one panel at a time. Tiles are transposed, so that vectors run across rows.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <type_traits>

#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/lapack.h"
#include "cpu/stack.h"

namespace mlx_cholesky::cpu {
namespace {

// A panel of a strip takes 16 KB in float32, and stays in the first-level cache.
constexpr int64_t kStrip = 128, kPanel = 32;

// Rows of a transposed tile are padded by this much, or a column would fall into few cache sets.
constexpr int64_t kPadding = 16;

// From this many columns of V on, a panel's reflections are applied together, by gemm.
constexpr int64_t kMinBlockedColumns = 8;

// Sums over the columns of V are taken in runs of this many terms, and the runs added with care.
constexpr int64_t kRun = 64;

template <typename T>
struct Reflection {
  T sign;  // of d: a column of L may as well be negated
  T keep;  // d / r
  T mix;   // +-(d + r) / r
};

template <typename T>
T largest_magnitude(const Matrix<T>& column) {
  T largest = 0;
  for (int64_t c = 0; c < column.rows; ++c) largest = std::max(largest, std::abs(column(c, 0)));
  return largest;
}

// The vectors of rows that are worked on together, so that their sums overlap in time.
constexpr int kVectors = 4;

// Calls f(i, vectors) to cover `height` rows. `vectors` is a constant: how many start at row i.
template <typename T, typename F>
void for_each_row_group(int64_t height, const F& f) {
  int64_t i = 0;
  for (; i + kVectors * kLanes<T> <= height; i += kVectors * kLanes<T>)
    f(i, std::integral_constant<int, kVectors>());
  for (; i < height; i += kLanes<T>) f(i, std::integral_constant<int, 1>());
}

// The products of `y` with V vectors' worth of the columns of `w`.
template <int V, typename T>
[[gnu::always_inline]] inline void dot(const T* w, int64_t stride, const T* y, int64_t length,
                                       Vector<T> (&sums)[V]) {
  for (int v = 0; v < V; ++v) sums[v] = Vector<T>{};
  for (int64_t c = 0; c < length; ++c) {
    for (int v = 0; v < V; ++v) sums[v] += load_vector(w + c * stride + v * kLanes<T>) * y[c];
  }
}

// The same, adding runs by compensated summation.
template <int V, typename T>
void long_dot(const T* w, int64_t stride, const T* y, int64_t length, Vector<T> (&sums)[V]) {
  Vector<T> run[V], lost[V] = {};
  for (int v = 0; v < V; ++v) sums[v] = Vector<T>{};
  for (int64_t c = 0; c < length; c += kRun) {
    dot<V>(w + c * stride, stride, y + c, std::min(kRun, length - c), run);
    for (int v = 0; v < V; ++v) {
      const Vector<T> before = sums[v], term = run[v] + lost[v];
      sums[v] += term;
      lost[v] = term - (sums[v] - before);
    }
  }
}

// Turns the vector of entries l into l', given w.y, and returns l + l'.
template <typename T>
Vector<T> reflect_entries(const Reflection<T>& h, T* l, Vector<T> product) {
  const Vector<T> before = h.sign * load_vector(l), after = h.keep * before + h.mix * product;
  store_vector(l, after);
  return before + after;
}

template <typename T>
class Updater {
 public:
  Updater(const std::optional<Stack<T>>& ls, const Stack<T>& vs, bool downdate,
          const Stack<T>& outs, Scratch& scratch)
      : ls_(ls),
        vs_(vs),
        outs_(outs),
        downdate_(downdate),
        n_(outs[0].rows),
        // With no columns, one of zeros still normalizes the signs and finds what is not finite.
        k_(std::max<int64_t>(vs[0].columns, 1)),
        is_blocked_(k_ >= kMinBlockedColumns && n_ > kPanel),
        w_(scratch.matrix<T>(ceil_div(n_, kStrip) * k_,
                             std::min(whole_vectors(n_), kStrip) + (n_ > kPanel ? kPadding : 0))),
        y_(scratch.matrix<T>(n_ > kPanel ? std::min(n_, kStrip) : 1, k_)),
        overlaps_(scratch.matrix<T>(is_blocked_ ? kStrip : 0, kPanel)),
        noise_(scratch.vector<T>(n_)) {}

  void operator()(const Team& team, int64_t index) {
    if (ls_) l_ = (*ls_)[index];
    out_ = outs_[index];
    team.for_each_run(n_, kStrip,
                      [&](int64_t top, int64_t height) { load_strip(vs_[index], top, height); });
    for (int64_t left = 0; left < n_; left += kStrip) {
      const int64_t next = std::min(left + kStrip, n_);
      for (int64_t j = left; j < next; j += kPanel) {
        if (!make_panel(j)) return assign_nan(out_, Triangle::kLower);
        if (j + kPanel < next) apply_panel(j, j + kPanel, next - j - kPanel);
      }
      zero_outside(out_.block(left, left, next - left, next - left), Triangle::kLower, 0,
                   next - left);
      team.for_each_run(n_ - next, kStrip, [&](int64_t offset, int64_t height) {
        for (int64_t j = left; j < next; j += kPanel) apply_panel(j, next + offset, height);
        fill(out_.block(left, next + offset, kStrip, height), T{0});
      });
    }
  }

 private:
  using Tile = T[kPanel][kStrip + kPadding];

  static int64_t whole_vectors(int64_t rows) { return ceil_div(rows, kLanes<T>) * kLanes<T>; }

  // Rows of what is left of V, transposed. They lie in one strip.
  Matrix<T> w(int64_t top, int64_t height) const {
    return w_.block(top / kStrip * k_, top % kStrip, k_, height);
  }

  // A small matrix has one panel, and is done with each y before it makes the next.
  T* y(int64_t j) const { return &y_(y_.rows == 1 ? 0 : j % kStrip, 0); }

  void load_strip(const Matrix<T>& v, int64_t top, int64_t height) const {
    if (v.columns == 0 || height % kLanes<T> != 0) {
      const int64_t first = v.columns == 0 ? 0 : height;
      fill(w(top + first, whole_vectors(height) - first), T{0});
    }
    if (v.columns > 0) copy(v.block(top, 0, height, k_).transposed(), w(top, height));
    constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
    for (int64_t i = top; i < top + height; ++i)
      noise_[i] = largest_magnitude(w(i, 1)) * (kEpsilon * kEpsilon);
  }

  // Takes `triangle` of a block of L, transposed, with zeros up to a whole vector.
  void load_tile(Tile& tile, int64_t top, int64_t left, int64_t height, int64_t width,
                 Triangle triangle) const {
    const Matrix<T> to{tile[0], width, height, kStrip + kPadding, 1};
    if (!ls_ || triangle != Triangle::kFull || height % kLanes<T> != 0)
      fill(to.block(0, 0, width, whole_vectors(height)), T{0});
    if (ls_)
      copy_rows(l_.block(top, left, height, width).transposed(), transposed_triangle(triangle), to,
                0, width);
  }

  void store_tile(Tile& tile, int64_t top, int64_t left, int64_t height, int64_t width) const {
    copy(Matrix<T>{tile[0], height, width, 1, kStrip + kPadding},
         out_.block(top, left, height, width));
  }

  // Makes reflection j and returns r, which is NaN or infinite on failure. Whatever is not finite
  // in a row of L or V has by now reached d or v.
  T make_reflection(int64_t j, T diagonal) {
    const Matrix<T> v = w(j, 1);
    const T largest = largest_magnitude(v);
    // Far below its own rounding errors, v would only go on shrinking into slow subnormal numbers.
    const bool is_noise = largest < noise_[j];
    // In float64, squares need a scale to stay in range. It is a power of two.
    double scale = 1;
    if constexpr (std::is_same_v<T, double>) {
      const double size = std::max(std::abs(diagonal), is_noise ? 0 : largest);
      if (size > 0x1p400) scale = 0x1p-600;
      if (size < 0x1p-400) scale = 0x1p600;
    }
    const double d = std::abs(diagonal) * scale, v_scale = is_noise ? 0 : scale;
    double squares = 0;
    for (int64_t c = 0; c < k_; ++c) squares += (v(c, 0) * v_scale) * (v(c, 0) * v_scale);
    const double norm = downdate_ ? std::sqrt(squares) : 0;
    if (downdate_ && !(d > norm)) return std::numeric_limits<T>::quiet_NaN();
    const double r = std::sqrt(downdate_ ? (d - norm) * (d + norm) : d * d + squares);

    const double shrink = r == 0 ? 0 : 1 / (d + r), keep = r == 0 ? 1 : d / r;
    T* to = y(j);
    for (int64_t c = 0; c < k_; ++c) to[c] = static_cast<T>(v(c, 0) * v_scale * shrink);
    reflections_[j % kStrip] = {T(diagonal < 0 ? -1 : 1), T(keep),
                                T(downdate_ ? -1 - keep : 1 + keep)};
    return static_cast<T>(r / scale);
  }

  // Applies reflection j to `height` rows, whose entries in that column are `l`.
  void reflect(int64_t j, T* l, int64_t top, int64_t height) const {
    const Reflection<T> h = reflections_[j % kStrip];
    const int64_t k = k_, stride = w_.row_stride;
    const T* yj = y(j);
    T* rows = w(top, height).data;
    for_each_row_group<T>(height, [=]<int V>(int64_t i, std::integral_constant<int, V>) {
      Vector<T> products[V], z[V];
      k <= kRun ? dot<V>(rows + i, stride, yj, k, products)
                : long_dot<V>(rows + i, stride, yj, k, products);
      for (int v = 0; v < V; ++v) z[v] = reflect_entries(h, l + i + v * kLanes<T>, products[v]);
      for (int64_t c = 0; c < k; ++c) {
        const T weight = yj[c];
        for (int v = 0; v < V; ++v) {
          T* entries = rows + c * stride + i + v * kLanes<T>;
          store_vector(entries, load_vector(entries) - z[v] * weight);
        }
      }
    });
  }

  // Makes the reflections of the panel at `left`, and its diagonal block. Returns false on failure.
  bool make_panel(int64_t left) {
    const int64_t width = std::min(kPanel, n_ - left);
    Tile tile;
    load_tile(tile, left, left, width, width, Triangle::kLower);
    for (int64_t j = 0; j < width; ++j) {
      const T root = make_reflection(left + j, tile[j][j]);
      if (!std::isfinite(root)) return false;
      // The first vector also holds finished rows, which nothing reads again.
      const int64_t first = (j + 1) / kLanes<T> * kLanes<T>;
      if (j + 1 < width) reflect(left + j, tile[j] + first, left + first, width - first);
      tile[j][j] = root;
    }
    store_tile(tile, left, left, width, width);
    if (is_blocked_ && left + width < n_) {
      const Matrix<T> ys = y_.block(left % kStrip, 0, kPanel, k_);
      gemm(T{1}, ys, ys.transposed(), T{0}, overlaps_.block(left % kStrip, 0, kPanel, kPanel));
    }
    return true;
  }

  // Applies a whole panel's reflections to rows that lie in one strip.
  void apply_panel(int64_t left, int64_t top, int64_t height) const {
    Tile tile;
    load_tile(tile, top, left, height, kPanel, Triangle::kFull);
    if (is_blocked_) {
      reflect_together(left, tile, top, whole_vectors(height));
    } else {
      for (int64_t j = 0; j < kPanel; ++j) reflect(left + j, tile[j], top, height);
    }
    store_tile(tile, top, left, height, kPanel);
  }

  // With z = l + l', reflection j meets w - sum(z_i y_i, i < j). So its w.y comes from one product
  // with the panel's first w, and from the overlaps y_i.y_j. Another product then updates w.
  void reflect_together(int64_t left, Tile& tile, int64_t top, int64_t height) const {
    Tile z;  // holds w.y until it is known
    const Matrix<T> zs{z[0], kPanel, height, kStrip + kPadding, 1};
    const Matrix<T> ys = y_.block(left % kStrip, 0, kPanel, k_);
    gemm(T{1}, ys, w(top, height), T{0}, zs);
    for (int64_t j = 0; j < kPanel; ++j) {
      const Reflection<T> h = reflections_[left % kStrip + j];
      const T* overlaps = &overlaps_(left % kStrip + j, 0);
      for_each_row_group<T>(height, [&]<int V>(int64_t i, std::integral_constant<int, V>) {
        Vector<T> earlier[V];
        dot<V>(z[0] + i, kStrip + kPadding, overlaps, j, earlier);
        for (int v = 0; v < V; ++v) {
          const int64_t at = i + v * kLanes<T>;
          store_vector(z[j] + at,
                       reflect_entries(h, tile[j] + at, load_vector(z[j] + at) - earlier[v]));
        }
      });
    }
    gemm(T{-1}, ys.transposed(), zs, T{1}, w(top, height));
  }

  std::optional<Stack<T>> ls_;
  Stack<T> vs_, outs_;
  bool downdate_;
  int64_t n_, k_;
  bool is_blocked_;
  Matrix<T> w_;         // k rows for each strip
  Matrix<T> y_;         // these three are for the current strip's reflections
  Matrix<T> overlaps_;  // within each panel
  Reflection<T> reflections_[kStrip]{};
  T* noise_;  // for each row, the size below which what is left of it counts as zero
  Matrix<T> l_{}, out_{};
};

template <typename T>
void queue_updates(const std::optional<Stack<T>>& ls, const Stack<T>& vs, bool downdate,
                   const Stack<T>& outs, mx::Stream stream) {
  const int64_t n = outs[0].rows, k = vs[0].columns;
  const double cost = 1.0 * n * n * k + 2 * kCostOfEntry * n * (n + k);
  if (k == 0 || std::max(n, k) > lanes::kMaxUpdateSide) {
    return queue_batch(stream, outs.size(), cost, [&](Scratch& scratch) {
      return Updater<T>(ls, vs, downdate, outs, scratch);
    });
  }
  queue_batch(stream, outs.groups(), cost * kLanes<T>, [&](Scratch& scratch) {
    return [=, careful = Updater<T>(ls, vs, downdate, outs, scratch)](const Team& team,
                                                                      int64_t group) mutable {
      const Group<T> out = outs.group(group), l = ls ? ls->group(group) : out;
      const auto is_right = lanes::update(ls ? &l : nullptr, vs.group(group), downdate, out);
      for (int64_t lane = 0, i = group * kLanes<T>; lane < kLanes<T> && i < outs.size();
           ++lane, ++i) {
        if (!is_right[lane]) careful(team, i);
      }
    };
  });
}

}  // namespace

void update(const mx::array* l, const mx::array& v, bool downdate, mx::array& out,
            mx::Stream stream) {
  allocate(out);
  if (out.size() == 0) return;
  with_element_type(out, [&]<typename T>(T) {
    const auto ls = l == nullptr ? std::nullopt : std::optional(Stack<T>(*l, out));
    queue_updates(ls, Stack<T>(v, out), downdate, Stack<T>(out), stream);
  });
}

}  // namespace mlx_cholesky::cpu
