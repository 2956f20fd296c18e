// The text that Metal compiles.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "metal_pieces.h"

namespace mlx_cholesky {

// The library of one kernel or, without a name, all the kernels in one text.
inline std::string metal_source(const std::string& kernel = "") {
  const auto* library = std::ranges::find(kMetalLibraries, kernel, &MetalLibrary::name);
  if (library == std::end(kMetalLibraries)) {
    throw std::invalid_argument("[mlx_cholesky] There is no Metal kernel '" + kernel + "'.");
  }
  std::string text;
  for (const int piece : library->pieces) text += kMetalPieces[piece];
  return text;
}

}  // namespace mlx_cholesky
