# The target `metal_source` writes the one string that Metal, the emulator and nvcc all compile:
# as text in METAL_FLAT, and as metal_pieces.h in GENERATED_DIR. It also lists the kernels there.

set(GENERATED_DIR "${PROJECT_BINARY_DIR}/generated")
set(METAL_FLAT "${GENERATED_DIR}/kernels.metal")

# Flattening is quick and rewrites only what changed, so it runs at every build.
add_custom_target(metal_source
  COMMAND "${Python_EXECUTABLE}" -B "${PROJECT_SOURCE_DIR}/build_support/kernels.py"
          "${MLX_INCLUDE_DIR}" "${GENERATED_DIR}"
  BYPRODUCTS "${METAL_FLAT}" "${GENERATED_DIR}/metal_pieces.h" "${GENERATED_DIR}/kernel_arguments.h"
             "${GENERATED_DIR}/kernel_list.h"
  COMMENT "Flattening the Metal kernels"
  VERBATIM)
