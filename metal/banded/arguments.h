// What the arguments of the banded kernels are made of. The host gets a copy of each struct and
// enum here.
#pragma once

#include "common/params.h"

namespace chol {

enum : int {
  kLargestRunBlock = 16,  // beyond this, a row of each block in use no longer fits the registers
  kGatherRows = 8,        // of one column of a front, for each thread
};

// Matrices that lie `stride` entries apart. `view` is number 0.
struct Series {
  View view;
  long stride;
};

// One level of the elimination. Its blocks are cut into runs, and the last block of each whole run
// is a separator. The others are eliminated, and the separators are the next level's blocks.
struct Level {
  int order;    // of the whole matrix, whose last block may be short
  int size;     // of a block
  int count;    // blocks in this level
  int spacing;  // block t is block (t + 1) spacing - 1 of the whole matrix
  int length;   // of a run, with its separator
  int runs;     // one more than the separators, so the last may be empty
  int done;     // blocks that earlier levels have eliminated
};

// A dispatch has `each` tasks for each matrix, and so many matrices in each layer of its grid.
struct Tasks {
  int each;
  int matrices;
};

// A level of a symmetric matrix. A diagonal block is the sum of two, of which `addend` may be left
// out. Block t of `below` is A(t + 1, t).
struct Symmetric {
  Series diagonal;
  Series addend;
  Series below;
};

// A level of the rows of M. Matrix t has those that begin in block t, and they end in block t + 1.
// Each `height` rows begin `step` columns after the last. Above the first level there is a matrix
// number -1 too.
struct Staircase {
  Series rows;
  int height;
  int step;
};

}  // namespace chol
