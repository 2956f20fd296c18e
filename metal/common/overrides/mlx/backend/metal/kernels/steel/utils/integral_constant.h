// Stands in for steel's header of this name, on every platform, with the two things that steel's
// multiplier takes from it. Steel's own leans on internals of Apple's compiler, which differ
// between releases of macOS, and we compile with whichever release the user has.
#pragma once

namespace mlx {
namespace steel {

template <int Value>
struct Int {
  METAL_FUNC constexpr operator int() const thread { return Value; }
};

// All that we store through steel is float.
template <typename Pointer>
using pointer_element_t = float;

}  // namespace steel
}  // namespace mlx
