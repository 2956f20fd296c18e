// From MLX's arrays to views, and from a problem on those views to the executor.
#pragma once

#include <vector>

#include "gpu/executor.h"
#include "plan/problems.h"

namespace mlx_cholesky::gpu {

namespace mx = mlx::core;

// While one of these lives, this thread's operations are planned for its tuning and listed, and
// neither allocate nor run.
class Rehearsal {
 public:
  explicit Rehearsal(const plan::Tuning& tuning);
  ~Rehearsal();
  Rehearsal(const Rehearsal&) = delete;

  const plan::Tuning tuning;
  std::vector<plan::Plan> plans;
};

class Operation {
 public:
  // Inputs are matrices, and so is the first output, whose batch axes are the operation's. Another
  // output may be a vector, viewed as one row, or a scalar for each matrix. Outputs that have no
  // memory yet are allocated.
  Operation(const std::vector<mx::array>& inputs, const std::vector<mx::array*>& outputs,
            mx::Stream stream);

  const plan::Batch& batch() const { return batch_; }
  const plan::View& input(int index) const { return views_[index]; }
  const plan::View& output(int index = 0) const { return views_[plan_.inputs() + index]; }

  // For an input that is not in MLX's graph.
  void keep_input(int index) { buffers_[index].is_temporary = true; }

  plan::Plan& plan() { return plan_; }

  template <typename Problem>
  void run(const Problem& problem) {
    schedule(plan_, problem);
    execute();
  }

 private:
  void execute();
  void add_buffer(const mx::array& array, int matrix_axes);
  void gather_batch();

  mx::Stream stream_;
  plan::Plan plan_;
  std::vector<executor::Buffer> buffers_;
  std::vector<plan::View> views_;
  std::vector<int> matrix_axes_;
  plan::Batch batch_{};
};

}  // namespace mlx_cholesky::gpu
