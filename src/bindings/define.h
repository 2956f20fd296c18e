// How an operation becomes a function of the module.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/variant.h>

#include <tuple>
#include <utility>

#include "gpu/settings.h"
#include "mlx/utils.h"

namespace mlx_cholesky {

namespace mx = mlx::core;
namespace nb = nanobind;
using namespace nb::literals;

// Loads LAPACK when the first CPU node is built. That is the last moment at which Python is at
// hand: evaluation runs without the GIL. It is also early enough, since every node that a
// transformation or a compiled function adds later inherits its stream from one that came through
// here.
mx::Stream prepare(const mx::StreamOrDevice& stream);

template <auto op, typename Result, typename... Arguments, size_t... kIndex, typename... Names>
void define_op(nb::module_& m, const char* name, Result (*)(Arguments...),
               std::index_sequence<kIndex...>, Names... names) {
  using Types = std::tuple<Arguments...>;
  m.def(
      name,
      [](std::tuple_element_t<kIndex, Types>... arguments, const mx::StreamOrDevice& stream) {
        const gpu::SettingsScope scope;
        return op(arguments..., prepare(stream));
      },
      names..., "stream"_a = nb::none());
}

// Binds an operation whose last argument is its stream. `names` are those of the others.
template <auto op, typename... Names>
void def(nb::module_& m, const char* name, Names... names) {
  define_op<op>(m, name, op, std::index_sequence_for<Names...>(), names...);
}

void define_banded(nb::module_& m);
void define_plans(nb::module_& m);

}  // namespace mlx_cholesky
