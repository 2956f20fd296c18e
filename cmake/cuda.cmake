# The CUDA backend: the Metal kernels for any GPU, and src/cuda/hopper for compute capability 9.0.

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # Machine code for the GPUs here, and PTX that the driver compiles for any other.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE present ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${present}")
  list(TRANSFORM present REPLACE "([0-9]+)\\.([0-9])" "\\1\\2-real")
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 90-real ${present})
  list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)
endif()
set(CMAKE_CUDA_STANDARD 20)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

function(add_kernels target)
  add_library(${target} OBJECT ${ARGN})
  add_dependencies(${target} metal_source)
  target_include_directories(${target} PRIVATE src . src/cuda/metal_library "${GENERATED_DIR}")
  # Denormals flush as on Apple's GPUs. Metal's attributes mean nothing to nvcc (2803).
  target_compile_options(${target} PRIVATE -ftz=true -diag-suppress=2803
                         -Xcompiler=-Wall,-Wno-attributes,-Wno-unknown-pragmas,-fvisibility=hidden)
  if(MLX_CHOLESKY_WERROR)
    target_compile_options(${target} PRIVATE -Werror=all-warnings -Xcompiler=-Werror)
  endif()
  target_link_libraries(_ext PRIVATE ${target})
endfunction()

add_kernels(portable_kernels src/cuda/portable.cu)
add_kernels(hopper_kernels src/cuda/hopper/factor.cu src/cuda/hopper/product.cu)
# wgmma exists only for this one target, whose name older CMakes cannot spell.
set_target_properties(hopper_kernels PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(hopper_kernels PRIVATE -gencode=arch=compute_90a,code=sm_90a)

target_sources(_ext PRIVATE src/cuda/allocate.cpp src/cuda/executor.cpp src/cuda/launch.cpp)
target_include_directories(_ext SYSTEM PRIVATE src/cuda/stand_in)
target_link_libraries(_ext PRIVATE CUDA::cudart_static)
