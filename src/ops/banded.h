// The functions of mlx_cholesky.banded. python/mlx_cholesky/banded documents them.
#pragma once

#include "primitives/banded.h"

namespace mlx_cholesky {

class BandedFactor {
 public:
  static BandedFactor of_bands(const mx::array& bands, bool upper, mx::Stream s);
  static BandedFactor of_blocks(const mx::array& diagonal, const mx::array& below, mx::Stream s);
  static BandedFactor of_rows(const mx::array& rows, int step, mx::Stream s);

  const mx::array& values() const { return f_.factor; }

  mx::array solve(const mx::array& b) const;
  mx::array lstsq(const mx::array& b) const;
  mx::array logdet() const;
  std::pair<mx::array, mx::array> inverse_blocks() const;

 private:
  BandedFactor(std::string_view op, const Band& band, const Arrays& matrix, mx::Stream s);

  mx::array apply(std::string_view op, decltype(banded_solve)* method, const mx::array& b,
                  int rows) const;
  mx::array in_order(const mx::array& x, int axis) const;

  Banded f_;
  mx::Stream s_;
  // The upper bands, read backwards, are the lower bands of A with its variables reversed.
  bool is_reversed_ = false;
  // Those of inverse_blocks. The band does not tell them for a matrix without rows.
  int blocks_ = 0, size_ = 0;
};

}  // namespace mlx_cholesky
