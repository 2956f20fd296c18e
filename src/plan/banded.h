// The problems of banded matrices. A factor has 3 m + 1 rows for blocks of m, and a column for each
// variable of the whole blocks. Its last row has the reciprocals of the pivots. The layout of the
// rest is the planner's own, and depends only on the band.
#pragma once

#include "common/band.h"
#include "plan/plan.h"

namespace mlx_cholesky::plan {

struct BandedFactor {
  Batch batch;
  Band band;
  View a;
  View other;  // the blocks below the diagonal, or for a QR the sum of each column's squares
  View factor;
};

// A X = B.
struct BandedSolve {
  Batch batch;
  Band band;
  View factor;
  View b;
  View x;
};

// [Z(t, t) Z(t, t + 1)] for each block of Z = A^-1. `one` is a single entry that holds 1.
struct BandedInverse {
  Batch batch;
  Band band;
  View factor;
  View one;
  View z;
};

// The operands are the other two, in the order of BandResult.
struct BandedProduct {
  Batch batch;
  Band band;
  BandResult result;
  View a;
  View b;
  View c;
};

void schedule(Plan& plan, const BandedFactor& problem);
void schedule(Plan& plan, const BandedSolve& problem);
void schedule(Plan& plan, const BandedInverse& problem);
void schedule(Plan& plan, const BandedProduct& problem);

}  // namespace mlx_cholesky::plan
