// Bands as series of dense blocks, composed of operations that have derivatives.
#pragma once

#include "primitives/banded.h"

namespace mlx_cholesky {

// `x`, with so many zeros before and after it along a negative axis.
mx::array padded(const mx::array& x, int axis, int before, int after, mx::Stream s);

// The entries [first, last) along a negative axis.
mx::array cropped(const mx::array& x, int axis, int first, int last, mx::Stream s);

// A band's rows, with zeros for the entries beyond the matrix.
mx::array inside(const Band& band, const mx::array& rows, mx::Stream s);

// The same as (..., blocks, rows, 2 m): those that begin in each block, over it and the next. The
// identity completes the last block.
mx::array to_blocks(const Band& band, const mx::array& rows, mx::Stream s);

// The reverse, from blocks whose rows lie one below the other.
mx::array from_blocks(const Band& band, int m, const mx::array& blocks, mx::Stream s);

// The 2 m x 2 m matrices over each block and the next, from the rows of banded_inverse.
mx::array pairs_of(const mx::array& inverse, mx::Stream s);

// What banded_inverse gives, but slowly, and with derivatives of every order.
mx::array composed_inverse(const Band& band, const Arrays& matrix, mx::Stream s);

}  // namespace mlx_cholesky
