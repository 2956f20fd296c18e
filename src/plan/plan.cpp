#include "plan/plan.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace mlx_cholesky::plan {

namespace {

// CUDA's limit on a grid's y and z.
constexpr int64_t kMaxGridHeight = 65535;

[[noreturn]] void too_large() {
  throw std::length_error("[mlx_cholesky] The operation is too large for a GPU.");
}

}  // namespace

std::vector<const Kernel*>& all_kernels() {
  static std::vector<const Kernel*> kernels;
  return kernels;
}

BufferNumber Plan::add_scratch(const std::string& name, int64_t bytes) {
  auto found = std::ranges::find(scratch_, name, &Scratch::name);
  if (found == scratch_.end()) found = scratch_.insert(found, {name, 0});
  found->bytes = std::max(found->bytes, bytes);
  return inputs_ + outputs_ + static_cast<int>(found - scratch_.begin());
}

View Plan::add_scratch(const std::string& name, const Batch& batch, int rows, int cols) {
  if (static_cast<double>(batch.count) * rows * cols >= 0x1p60) too_large();
  View view{.row_stride = cols, .col_stride = 1, .rows = rows, .cols = cols};
  view.below = view.above = view.is_aligned = true;
  int64_t entries = int64_t{rows} * cols;
  for (int axis = batch.axes - 1; axis >= 0; --axis) {
    view.batch_strides[axis] = entries;
    entries *= batch.shape[axis];
  }
  view.buffer = add_scratch(name, entries * int64_t{sizeof(float)});
  return view;
}

const Kernel& Plan::choose(const std::vector<const Kernel*>& variants, const Choices& choices) {
  for (const Kernel* kernel : variants) {
    const auto holds = [](int assumed, int given) { return (assumed & ~given) == 0; };
    if (std::ranges::equal(kernel->choices, choices, holds)) return *kernel;
  }
  throw std::logic_error(std::string("[mlx_cholesky] ") + variants[0]->name + " lacks a variant.");
}

Dispatch& Plan::start(const Kernel& kernel, const Bindings& bindings, const Grid& grid) {
  const auto& [reads, writes] = bindings;
  const auto misbound = [&](const char* how) {
    throw std::logic_error(std::string("[mlx_cholesky] ") + kernel.name + how);
  };
  if (reads.size() + writes.size() > kMaxBindings) misbound(" binds too many buffers.");
  if (writes.empty() || std::ranges::min(writes) < inputs_) misbound(" must write only results.");
  if (grid.groups < 1 || grid.layers < 1) misbound(" was given no work.");
  const int64_t depth = ceil_div(grid.layers, kMaxGridHeight);
  if (depth > kMaxGridHeight || grid.groups > std::numeric_limits<int>::max() / 2) too_large();

  Dispatch& dispatch = dispatches_.emplace_back();
  dispatch.kernel = &kernel;
  dispatch.grid = {static_cast<uint32_t>(grid.groups),
                   static_cast<uint32_t>(ceil_div(grid.layers, depth)),
                   static_cast<uint32_t>(depth)};
  dispatch.shared_bytes = grid.shared_bytes;
  for (View* view : reads) {
    const bool is_empty = view->rows <= 0 || view->cols <= 0;
    view->in_output = !is_empty && view->buffer == writes.front();
    const bool is_unused = is_empty || view->in_output;
    if (!is_unused && std::ranges::count(writes, view->buffer) > 0) misbound(" aliases a buffer.");
    dispatch.buffers[dispatch.reads++] = is_unused ? 0 : view->buffer;
  }
  for (const BufferNumber buffer : writes) {
    dispatch.buffers[dispatch.reads + dispatch.writes++] = buffer;
  }
  return dispatch;
}

}  // namespace mlx_cholesky::plan
