#include "plan/routes.h"

#include <algorithm>

#include "plan/views.h"

namespace mlx_cholesky::plan {

namespace {

// Hopper's update is faster than Ampere's, so a panel beside it takes a larger share.
constexpr Route kRoutes[] = {
    {Target::kMetal, "metal", false, 0, nullptr, nullptr, nullptr},
    {Target::kAmpere, "ampere", true, 70, tensor_core::factor, tensor_core::solve,
     tensor_core::multiply},
    {Target::kHopper, "hopper", true, 120, tensor_core::factor, tensor_core::solve,
     tensor_core::multiply},
};

template <typename Problem, typename Planner>
void follow(Plan& plan, const Problem& problem, Planner Route::* own,
            void (*portable)(Plan&, const Problem&)) {
  const Planner planner = route_of(plan.tuning().target).*own;
  if (planner == nullptr || !planner(plan, problem)) portable(plan, problem);
}

// Reverses the axes that run backwards through memory, as an upper solve's do, since steel's loader
// reads forwards. Each axis belongs to several views, which must all turn with it.
Product turned_forwards(Product p) {
  const auto turn_columns = [](View& view) { view = transposed(upside_down(transposed(view))); };
  for (View* view : {&p.a, &p.b, &p.s, &p.c}) *view = simplified(*view);
  if (p.partial_depth > 0) return p;
  const bool has_full_result = is_full(p.s) && is_full(p.c) && !p.mirrored;
  if (p.a.row_stride == -1 && is_full(p.a) && has_full_result) {
    for (View* view : {&p.a, &p.s, &p.c}) *view = upside_down(*view);
  }
  if (p.b.row_stride == -1 && is_full(p.b) && has_full_result) {
    p.b = upside_down(p.b);
    for (View* view : {&p.s, &p.c}) turn_columns(*view);
  }
  if ((p.a.col_stride == -1 || p.b.col_stride == -1) && p.a.col_stride != 1 &&
      p.b.col_stride != 1 && is_full(p.a) && is_full(p.b)) {
    for (View* view : {&p.a, &p.b}) turn_columns(*view);
  }
  return p;
}

// Short products that share B are one product with their rows stacked, which reads B far less. That
// needs no copy where the rows run on evenly from each matrix to the next.
Product stacked_rows(Product p) {
  if (p.partial_depth > 0 || p.c.rows >= chol::kTile ||
      std::max(p.b.rows, p.b.cols) <= chol::kBlock || !is_full(p.a) || !is_full(p.s) ||
      !is_full(p.c) || p.mirrored) {
    return p;
  }
  for (int axis = p.batch.axes - 1; axis >= 0; --axis) {
    const auto runs_on = [&](const View* view) {
      return view->rows <= 1 || view->batch_strides[axis] == view->rows * view->row_stride;
    };
    const long count = p.batch.shape[axis];
    const auto views = {&p.a, &p.s, &p.c};
    if (count == 1 || p.b.batch_strides[axis] != 0 || count * p.c.rows > 1 << 30 ||
        !std::ranges::all_of(views, runs_on))
      continue;
    for (View* view : views) {
      if (view->rows == 1) view->row_stride = view->batch_strides[axis];
      view->rows *= static_cast<int>(count);
    }
    p.batch.count /= std::exchange(p.batch.shape[axis], 1);
  }
  return p;
}

// The same with the operands' roles exchanged.
Product stacked_columns(const Product& p) {
  const auto turned = [](Product q) {
    std::swap(q.a, q.b);
    q.s = transposed(q.s);
    q.c = transposed(q.c);
    return q;
  };
  return turned(stacked_rows(turned(p)));
}

}  // namespace

std::span<const Route> all_routes() {
  return kRoutes;
}

const Route& route_of(Target target) {
  return *std::ranges::find(kRoutes, target, &Route::target);
}

void schedule(Plan& plan, const FactorTry& problem) {
  follow(plan, problem, &Route::factor, portable::factor);
}

void schedule(Plan& plan, const Substitution& problem) {
  follow(plan, problem, &Route::solve, portable::solve);
}

void schedule(Plan& plan, const Product& problem) {
  follow(plan, stacked_columns(stacked_rows(turned_forwards(problem))), &Route::multiply,
         portable::multiply);
}

}  // namespace mlx_cholesky::plan
