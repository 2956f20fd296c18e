// MLX's CUDA headers include fmt, which its wheels do not ship. They use it only in templates that
// we never instantiate, so a declaration is enough.
#pragma once

#include <string>

namespace fmt {

template <typename... Values>
std::string format(const char* pattern, const Values&... values);

}  // namespace fmt
