// The problems that can be planned. Each `schedule` appends the dispatches that solve one, for the
// plan's target, so one problem can be a step of another. No result is empty, except that a
// factorization takes matrices without rows.
#pragma once

#include "plan/plan.h"

namespace mlx_cholesky::plan {

// L L^T = A, from A's lower triangle. `info` has one entry for each matrix, in order.
struct Factor {
  Batch batch;
  View a;
  View l;
  View info;
  chol::Slack slack;
};

// The same for A + added I, with the first of 0, jitter, 10 jitter, ... that succeeds.
struct JitteredFactor {
  Factor factor;
  View jitter;
  int tries;  // after the first
  View added;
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
};

void schedule(Plan& plan, const Factor& problem);
void schedule(Plan& plan, const JitteredFactor& problem);
void schedule(Plan& plan, const Solve& problem);
void schedule(Plan& plan, const Invert& problem);
void schedule(Plan& plan, const Product& problem);

}  // namespace mlx_cholesky::plan
