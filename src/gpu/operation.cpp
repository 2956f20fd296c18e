#include "gpu/operation.h"

#include <stdexcept>

#include "gpu/problems.h"
#include "gpu/settings.h"
#include "plan/views.h"

namespace mlx_cholesky::gpu {

namespace {

static_assert(kMaxBatchAxes == chol::kBatchAxes);
static_assert(sizeof(long) == sizeof(int64_t), "params.h relies on this");

constexpr int64_t kEntryBytes = sizeof(float);
constexpr int64_t kAlignment = 4 * kEntryBytes;

thread_local Rehearsal* rehearsal = nullptr;

struct Start {
  int64_t bytes;  // from the first entry
  bool is_aligned;
};

// Where to bind an array: at the last multiple of 16 at or before its lowest address, if its buffer
// reaches so far back.
Start start_of(const mx::array& array) {
  if (array.size() == 0) return {0, true};
  int64_t lowest = 0;
  for (int axis = 0; axis < static_cast<int>(array.ndim()); ++axis) {
    lowest += std::min<int64_t>(0, (array.shape(axis) - 1) * array.strides(axis)) * kEntryBytes;
  }
  if (rehearsal) return {lowest, true};
  const int64_t aligned = lowest - (executor::address_of(array) + lowest) % kAlignment;
  return array.offset() + aligned >= 0 ? Start{aligned, true} : Start{lowest, false};
}

mx::array allocate_scratch(int64_t bytes, mx::Stream stream) {
  // An axis counts in 32 bits. Small buffers are exact, so that checkers see an overrun.
  const int64_t entries = std::max<int64_t>(1, ceil_div(bytes, kEntryBytes));
  const int64_t rows = ceil_div(entries, 1 << 30);
  mx::array scratch({static_cast<int>(rows), static_cast<int>(ceil_div(entries, rows))},
                    mx::float32, nullptr, {});
  executor::allocate(scratch, stream);
  return scratch;
}

}  // namespace

Rehearsal::Rehearsal(const plan::Tuning& tuning) : tuning(tuning) {
  rehearsal = this;
}

Rehearsal::~Rehearsal() {
  rehearsal = nullptr;
}

bool is_rehearsal() {
  return rehearsal != nullptr;
}

Operation::Operation(const std::vector<mx::array>& inputs, const std::vector<mx::array*>& outputs,
                     mx::Stream stream)
    : stream_(stream),
      plan_(rehearsal ? rehearsal->tuning : tuning_on(stream), static_cast<int>(inputs.size()),
            static_cast<int>(outputs.size())) {
  for (const mx::array& input : inputs) add_buffer(input, 2);
  for (mx::array* output : outputs) {
    if (!rehearsal && !output->data_shared_ptr()) executor::allocate(*output, stream);
    add_buffer(*output, static_cast<int>(output->ndim() + 2 - outputs[0]->ndim()));
  }
  gather_batch();
}

void Operation::add_buffer(const mx::array& array, int matrix_axes) {
  if (array.dtype() != mx::float32 && array.dtype() != mx::int32) {
    throw std::logic_error("[mlx_cholesky] The kernels take only float32.");
  }
  // Kernels index a result that is not a matrix from its binding, and take it entry by entry.
  const auto [start, is_aligned] = matrix_axes < 2 ? Start{0, false} : start_of(array);
  views_.push_back({.offset = -start / kEntryBytes,
                    .row_stride = matrix_axes > 1 ? array.strides(-2) : 0,
                    .col_stride = matrix_axes > 0 ? array.strides(-1) : 0,
                    .rows = matrix_axes > 1 ? array.shape(-2) : 1,
                    .cols = matrix_axes > 0 ? array.shape(-1) : 1,
                    .buffer = static_cast<int>(buffers_.size()),
                    .below = true,
                    .above = true,
                    .is_aligned = is_aligned});
  buffers_.push_back({array, start});
  matrix_axes_.push_back(matrix_axes);
}

// Merges the batch axes that all the arrays step through evenly, which most often leaves one.
void Operation::gather_batch() {
  // The stride of the batch axis that is `from_end` axes before the matrix; zero if it broadcasts.
  const auto stride = [this](size_t i, int from_end) -> int64_t {
    const mx::array& array = buffers_[i].array;
    const int axis = static_cast<int>(array.ndim()) - matrix_axes_[i] - from_end;
    return axis < 0 || array.shape(axis) == 1 ? 0 : array.strides(axis);
  };
  const mx::array& out = buffers_[plan_.inputs()].array;
  int& axes = batch_.axes;
  batch_.count = 1;
  for (int from_end = static_cast<int>(out.ndim()) - 2; from_end > 0; --from_end) {
    const int size = out.shape(-2 - from_end);
    batch_.count *= size;
    if (size == 1) continue;
    bool merges = axes > 0;
    for (size_t i = 0; merges && i < views_.size(); ++i) {
      merges = views_[i].batch_strides[axes - 1] == size * stride(i, from_end);
    }
    if (!merges) {
      if (axes == kMaxBatchAxes) throw std::logic_error("[mlx_cholesky] Too many batch axes.");
      batch_.shape[axes++] = 1;
    }
    batch_.shape[axes - 1] *= size;
    for (size_t i = 0; i < views_.size(); ++i) {
      views_[i].batch_strides[axes - 1] = stride(i, from_end);
    }
  }
  if (axes > 1 && batch_.count >> 32) {
    throw std::length_error("[mlx_cholesky] The batch is too large for a GPU.");
  }
  if (axes == 0) batch_.shape[axes++] = 1;
}

void Operation::execute() {
  if (rehearsal) return rehearsal->plans.push_back(plan_);
  for (executor::Buffer& buffer : buffers_) {
    // An empty array has no buffer, and every argument of a kernel needs one.
    if (buffer.array.size() == 0) buffer = {.array = mx::array(0.0f), .is_temporary = true};
  }
  for (const plan::Scratch& scratch : plan_.scratch()) {
    buffers_.push_back({.array = allocate_scratch(scratch.bytes, stream_), .is_temporary = true});
  }
  executor::run(plan_, buffers_, stream_);
  for (const plan::Dispatch& dispatch : plan_.dispatches()) ++dispatch.kernel->launches;
}

}  // namespace mlx_cholesky::gpu
