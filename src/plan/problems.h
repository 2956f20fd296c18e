// The problems that can be planned. Each `schedule` appends the dispatches that solve one, for the
// plan's target, so one problem can be a step of another. No result is empty, except that a
// factorization takes matrices without rows.
#pragma once

#include "plan/plan.h"

namespace mlx_cholesky::plan {

// L L^T = A, from A's lower triangle. `info` has one entry for each matrix, in order, or is
// left out.
struct Factor {
  Batch batch;
  View a;
  View l;
  View info;
  chol::Slack slack;
};

// One try at a factorization. Unless it is a retry, it writes the zeros above the diagonal too.
struct FactorTry {
  Factor factor;
  chol::Factoring whole;
};

// The same for A + added I, with the first of 0, jitter, 10 jitter, ... that succeeds.
struct JitteredFactor {
  Factor factor;
  View jitter;
  int tries;  // after the first
  View added;
};

// A factorization's gradient from the cotangent of L, for a matrix of at most half a block.
struct FactorGradient {
  Batch batch;
  View l;
  View cotangent;
  View g;
};

// A X = B, for the lower or the upper triangle of A. X may be B.
struct Solve {
  Batch batch;
  View a;
  View b;
  View x;
  bool upper;
  bool unit_diagonal;
};

// L X = B, to which every solve and inverse comes. A triangular X must be B.
struct Substitution {
  Batch batch;
  View l;
  View b;
  View x;
  bool unit_diagonal;
};

// W = L^-1. `one` is a single entry that holds 1.
struct Invert {
  Batch batch;
  View l;
  View one;
  View w;
};

// C = S + sign A B^T. S may be C, or left out.
struct Product {
  Batch batch;
  View a;
  View b;
  View s;
  View c;
  float sign = 1;
  bool mirrored = false;  // C's lower triangle goes above the diagonal too
  // If not zero, the sum is left in parts of this many terms, one below the other in C, with no S.
  int partial_depth = 0;
};

// C = D^T diag(weights) D, exactly symmetric, where D is X less the row `center` in each row.
// `weights` is a column. Either may be left out.
struct Gram {
  Batch batch;
  View x;
  View weights;
  View center;
  View c;
};

// One entry for each matrix: 1 if X has an entry other than zero, and else 0. X may be empty.
struct AnyEntry {
  Batch batch;
  View x;
  View flag;
};

// C = X, with zero for what is not finite where the one entry `used` is zero. X may be C.
struct DropUnused {
  Batch batch;
  View used;
  View x;
  View c;
};

// M M^T = L L^T + sign V V^T, from L's lower triangle. M is row-major. L may be left out, for zero.
struct Update {
  Batch batch;
  View l;
  View v;
  View m;
  float sign = 1;
};

// L = [L11 0; L21 L22], or NaN if L22 has failed. L22 is first updated by V, unless that is left
// out.
struct Border {
  Batch batch;
  View l11;
  View l21;
  View l22;
  View v;
  View l;
};

// F F^T approximates A, from A's lower triangle. F is row-major and may have no columns, or no rows
// either. `pivots` has a row for each matrix and `rank` an entry, in order.
struct Pivoted {
  Batch batch;
  View a;
  float tolerance;  // negative for the default rule
  View f;
  View pivots;
  View rank;
};

// 2 sum of log |L(i, i)|.
struct LogDeterminant {
  Batch batch;
  View l;
  View value;
};

// The normal log-density at one point, from L's diagonal, x - mean and z = L^-1 (x - mean).
struct LogDensity {
  Batch batch;
  View diagonal;
  View z;
  View deviation;
  View value;
};

// |L^-1 (X - mean)|^2 for each column, as one row.
struct Distances {
  Batch batch;
  View l;
  View x;
  View mean;
  View squares;
};

// G = weight (alpha alpha^T - (L L^T)^-1) / 2, for a matrix of at most a tile.
struct DensityGradient {
  Batch batch;
  View l;
  View alpha;
  View weight;
  View g;
};

// These have one planner for all targets.
void schedule(Plan& plan, const Factor& problem);
void schedule(Plan& plan, const JitteredFactor& problem);
void schedule(Plan& plan, const FactorGradient& problem);
void schedule(Plan& plan, const Solve& problem);
void schedule(Plan& plan, const Invert& problem);
void schedule(Plan& plan, const Gram& problem);
void schedule(Plan& plan, const AnyEntry& problem);
void schedule(Plan& plan, const DropUnused& problem);
void schedule(Plan& plan, const Update& problem);
void schedule(Plan& plan, const Border& problem);
void schedule(Plan& plan, const Pivoted& problem);
void schedule(Plan& plan, const Distances& problem);
void schedule(Plan& plan, const LogDeterminant& problem);
void schedule(Plan& plan, const LogDensity& problem);
void schedule(Plan& plan, const DensityGradient& problem);

// These follow the table in routes.cpp.
void schedule(Plan& plan, const FactorTry& problem);
void schedule(Plan& plan, const Substitution& problem);
void schedule(Plan& plan, const Product& problem);

}  // namespace mlx_cholesky::plan
