// C = A B and C = S + sign A B, for every combination of triangles.
#include <algorithm>
#include <optional>
#include <type_traits>
#include <utility>

#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/lapack.h"
#include "cpu/stack.h"
#include "cpu/triangles.h"

namespace mlx_cholesky::cpu {
namespace {

struct Triangles {
  Triangle a, b, c;
};

// Whether to sum in float64 segments, which threads share. A result of one tile has nothing else to
// share, so it does that for moderately long sums. A larger one is left to BLAS for as long as
// float32 is accurate enough, since float64 is half as fast.
template <typename T>
bool has_long_sums(int64_t rows, int64_t columns, int64_t depth) {
  if (std::max(rows, columns) <= kTile) return depth > 1 << 13;
  return std::is_same_v<T, float> && depth > 1 << 16;
}

template <typename T>
struct Products {
  std::optional<Stack<T>> ss;
  T sign;
  Stack<T> as;
  Stack<T> bs;
  Stack<T> cs;
  Triangles triangles;

  // C = S
  void start(const Team& team, int64_t i) const {
    if (!ss || (*ss)[i].data == cs[i].data) return;
    assign_triangle(team, (*ss)[i],
                    triangles.c == Triangle::kFull ? Triangle::kFull : Triangle::kLower, cs[i]);
  }

  // Writes the triangle that is not computed.
  void finish(const Team& team, int64_t i) const {
    if (triangles.c == Triangle::kFull) return;
    const Matrix<T> c = cs[i];
    for_each_band(team, c, [&](int64_t top, int64_t height) {
      triangles.c == Triangle::kMirrored
          ? copy_rows(c.transposed(), Triangle::kUpper, c, top, height)
          : zero_outside(c, triangles.c, top, height);
    });
  }
};

// C^T = S^T + sign B^T A^T, for a full C.
template <typename T>
Products<T> transposed(const Products<T>& p) {
  const auto [a, b, c] = p.triangles;
  return {p.ss ? std::optional(p.ss->transposed()) : std::nullopt,
          p.sign,
          p.bs.transposed(),
          p.as.transposed(),
          p.cs.transposed(),
          {transposed_triangle(b), transposed_triangle(a), c}};
}

// Gives out the matrices of a stack as multiply_triangles takes them.
template <typename T>
class TiledOperand {
 public:
  TiledOperand(const Stack<T>& stack, Triangle triangle, Scratch& scratch)
      : stack_(stack), values_(stack, triangle, scratch), operand_{stack[0], triangle} {
    if (triangle == Triangle::kFull) return;
    operand_.diagonal = scratch.matrix<T>(stack[0].rows, std::min(stack[0].rows, kTile));
  }

  // Valid until the next call.
  const Operand<T>& get(const Team& team, int64_t index) {
    if (std::exchange(source_, stack_[index].data) != stack_[index].data) {
      operand_.values = values_.get(team, index);
      if (operand_.triangle != Triangle::kFull) operand_.copy_diagonal(team);
    }
    return operand_;
  }

 private:
  Stack<T> stack_;
  BlasOperand<T> values_;
  Operand<T> operand_;
  const T* source_ = nullptr;
};

template <typename T>
class ShortSums {
 public:
  ShortSums(const Products<T>& products, Scratch& scratch)
      : p_(products), as_(p_.as, p_.triangles.a, scratch), bs_(p_.bs, p_.triangles.b, scratch) {}

  void operator()(const Team& team, int64_t i) {
    p_.start(team, i);
    multiply_triangles(p_.sign, as_.get(team, i), bs_.get(team, i), T(p_.ss ? 1 : 0), p_.cs[i],
                       p_.triangles.c);
    p_.finish(team, i);
  }

 private:
  Products<T> p_;
  TiledOperand<T> as_;
  TiledOperand<T> bs_;
};

// Short products that share B, a fold of them at a time. Their rows are stacked, so that BLAS reads
// B once for them all. C is full, and may be the transpose of a result.
template <typename T>
class Folds {
 public:
  Folds(const Products<T>& products, Scratch& scratch)
      : p_(products),
        bs_(p_.bs, p_.triangles.b, scratch),
        a_(scratch.matrix<T>(length(p_) * p_.cs[0].rows, p_.bs[0].rows)),
        c_(scratch.matrix<T>(a_.rows, p_.bs[0].columns)) {}

  static int64_t length(const Products<T>& p) {
    return std::min(2 * kTile / p.cs[0].rows, p.bs.repeats());
  }

  void operator()(const Team& team, int64_t fold) {
    const int64_t run = p_.bs.repeats(), folds = ceil_div(run, length(p_)), rows = p_.cs[0].rows;
    const int64_t offset = fold % folds * length(p_), first = fold / folds * run + offset;
    const int64_t count = std::min(length(p_), run - offset);
    for (int64_t i = 0; i < count; ++i)
      copy(p_.as[first + i], a_.block(i * rows, 0, rows, a_.columns));
    multiply_triangles(p_.sign, Operand<T>{a_.block(0, 0, count * rows, a_.columns)},
                       bs_.get(team, first), T{0}, c_.block(0, 0, count * rows, c_.columns),
                       Triangle::kFull);
    for (int64_t i = 0; i < count; ++i) {
      const Matrix<T> c = p_.cs[first + i], s = p_.ss ? (*p_.ss)[first + i] : c;
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t j = 0; j < c.columns; ++j)
          c(r, j) = c_(i * rows + r, j) + (p_.ss ? s(r, j) : 0);
      }
    }
  }

 private:
  Products<T> p_;
  TiledOperand<T> bs_;
  Matrix<T> a_, c_;
};

// Returns whether the products suit Folds, and if so queues them.
template <typename T>
bool queue_folds(const Products<T>& p, mx::Stream stream) {
  const int64_t rows = p.cs[0].rows, columns = p.cs[0].columns, depth = p.as[0].columns;
  const bool is_small = std::max(columns, depth) <= lanes::kMaxProductSide || depth == 0;
  if (p.triangles.a != Triangle::kFull || p.triangles.c != Triangle::kFull || is_small ||
      p.bs.repeats() < 4 || rows >= std::min(columns, kTile / 8) ||
      has_long_sums<T>(rows, columns, depth)) {
    return false;
  }
  const int64_t run = p.bs.repeats(), length = Folds<T>::length(p);
  queue_batch(stream, p.cs.size() / run * ceil_div(run, length),
              1.0 * length * rows * columns * depth,
              [&](Scratch& scratch) { return Folds<T>(p, scratch); });
  return true;
}

// The terms of a tile of C are cut into segments. A thread adds up a segment in double precision,
// converting a few terms at a time, and the segments are then added in order.
template <typename T>
class LongSums {
 public:
  LongSums(const Products<T>& products, Scratch& scratch)
      : p_(products),
        height_(std::min(p_.cs[0].rows, kTile)),
        width_(std::min(p_.cs[0].columns, kTile)),
        step_(std::min(kBufferEntries / std::max(height_, width_), kMaxStep)),
        sums_(scratch.matrix<double>(kSegments * height_, width_)),
        buffers_(scratch.matrix<double>(kSegments, (height_ + width_) * step_)) {}

  void operator()(const Team& team, int64_t i) const {
    p_.start(team, i);
    const Matrix<T> a = p_.as[i], b = p_.bs[i], c = p_.cs[i];
    for (int64_t top = 0; top < c.rows; top += kTile) {
      for (int64_t left = 0; left < (p_.triangles.c == Triangle::kFull ? c.columns : top + 1);
           left += kTile) {
        const int64_t height = std::min(kTile, c.rows - top),
                      width = std::min(kTile, c.columns - left);
        add_tile(team, a.block(top, 0, height, a.columns), b.block(0, left, b.rows, width),
                 c.block(top, left, height, width));
      }
    }
    p_.finish(team, i);
  }

 private:
  static constexpr int64_t kSegments = 16;
  // The terms that are converted at a time stay in the second-level cache.
  static constexpr int64_t kBufferEntries = 1 << 15, kMaxStep = 512;

  // Converts `m` into `room`, along whichever axis is unbroken.
  static Matrix<double> widened(const Matrix<T>& m, double* room) {
    if (m.row_stride == 1 && m.column_stride != 1)
      return widened(m.transposed(), room).transposed();
    const Matrix<double> wide = Matrix<double>::packed(room, m.rows, m.columns);
    copy(m, wide);
    return wide;
  }

  void add_tile(const Team& team, const Matrix<T>& a, const Matrix<T>& b,
                const Matrix<T>& c) const {
    team.for_each(kSegments, [&](int64_t segment, int) {
      const int64_t first = a.columns * segment / kSegments,
                    last = a.columns * (segment + 1) / kSegments;
      double* room = &buffers_(segment, 0);
      for (int64_t k = first; k < last; k += step_) {
        const int64_t depth = std::min(step_, last - k);
        gemm(1.0, widened(a.block(0, k, c.rows, depth), room),
             widened(b.block(k, 0, depth, c.columns), room + height_ * step_),
             k == first ? 0.0 : 1.0, sums_.block(segment * height_, 0, c.rows, c.columns));
      }
    });
    for (int64_t i = 0; i < c.rows; ++i) {
      for (int64_t j = 0; j < c.columns; ++j) {
        double sum = 0;
        for (int64_t segment = 0; segment < kSegments; ++segment)
          sum += sums_(segment * height_ + i, j);
        c(i, j) = static_cast<T>(p_.ss ? c(i, j) + p_.sign * sum : p_.sign * sum);
      }
    }
  }

  Products<T> p_;
  int64_t height_, width_, step_;
  Matrix<double> sums_;     // a tile for each segment
  Matrix<double> buffers_;  // a row for each segment
};

template <typename T>
void queue_products(const Products<T>& p, mx::Stream stream) {
  const int64_t rows = p.cs[0].rows, columns = p.cs[0].columns, depth = p.as[0].columns;
  const double cost = 1.0 * rows * columns * depth +
                      kCostOfEntry * (1.0 * rows * columns + 1.0 * (rows + columns) * depth);
  const bool has_triangle = p.triangles.a != Triangle::kFull || p.triangles.b != Triangle::kFull;
  if (depth == 0) {
    queue_batch(stream, p.cs.size(), cost, [&](Scratch&) {
      return [p](const Team& team, int64_t i) {
        p.ss ? p.start(team, i) : fill(p.cs[i], T{0});
        p.finish(team, i);
      };
    });
  } else if (std::max({rows, columns, depth}) <= lanes::kMaxProductSide) {
    queue_batch(stream, p.cs.groups(), cost * kLanes<T>, [&](Scratch&) {
      return [p](const Team&, int64_t group) {
        const Group<T> c = p.cs.group(group), s = p.ss ? p.ss->group(group) : c;
        lanes::multiply(p.ss ? &s : nullptr, p.sign, p.as.group(group), p.triangles.a,
                        p.bs.group(group), p.triangles.b, c, p.triangles.c);
      };
    });
  } else if (!has_triangle && has_long_sums<T>(rows, columns, depth)) {
    queue_batch(stream, p.cs.size(), cost,
                [&](Scratch& scratch) { return LongSums<T>(p, scratch); });
  } else {
    queue_batch(stream, p.cs.size(), cost,
                [&](Scratch& scratch) { return ShortSums<T>(p, scratch); });
  }
}

void queue(const mx::array* s, int sign, const mx::array& a, const mx::array& b, mx::array& c,
           Triangles triangles, mx::Stream stream) {
  if (c.size() == 0) return;
  with_element_type(c, [&]<typename T>(T) {
    const auto sharing = [&](const mx::array* shared) {
      return Products<T>{s ? std::optional(Stack<T>(*s, c, shared)) : std::nullopt,
                         T(sign),
                         {a, c, shared},
                         {b, c, shared},
                         {c, c, shared},
                         triangles};
    };
    if (queue_folds(sharing(&b), stream) || queue_folds(transposed(sharing(&a)), stream)) return;
    queue_products(sharing(nullptr), stream);
  });
}

}  // namespace

void multiply(const mx::array& a, Triangle a_triangle, const mx::array& b, Triangle b_triangle,
              mx::array& c, Triangle c_triangle, mx::Stream stream) {
  allocate(c);
  queue(nullptr, 1, a, b, c, {a_triangle, b_triangle, c_triangle}, stream);
}

void add_product(const mx::array& s, int sign, const mx::array& a, Triangle a_triangle,
                 const mx::array& b, Triangle b_triangle, mx::array& c, Triangle c_triangle,
                 mx::Stream stream) {
  const bool in_place =
      c.size() > 0 && s.is_donatable() && s.flags().row_contiguous && s.shape() == c.shape();
  in_place ? c.copy_shared_buffer(s) : allocate(c);
  queue(&s, sign, a, b, c, {a_triangle, b_triangle, c_triangle}, stream);
}

}  // namespace mlx_cholesky::cpu
