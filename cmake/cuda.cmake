# The CUDA backend: the Metal kernels for any GPU, and src/gpu/cuda/tensor_core from compute capability 8.0 on.

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
  # Machine code for the GPUs here, and PTX that the driver compiles for any other.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE present ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${present}")
  list(TRANSFORM present REPLACE "([0-9]+)\\.([0-9])" "\\1\\2-real")
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual ${present})
  list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
# CMake knows these flags only from 3.25.2 on.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit REQUIRED)

function(add_kernels target architectures)
  add_library(${target} OBJECT ${ARGN})
  add_dependencies(${target} metal_source)
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  target_include_directories(${target} PRIVATE src . src/gpu/cuda/metal_library "${GENERATED_DIR}")
  # Denormals flush as on Apple's GPUs. Metal's attributes mean nothing to nvcc (2803).
  target_compile_options(${target} PRIVATE -ftz=true -diag-suppress=2803
                         --expt-relaxed-constexpr
                         -Xcompiler=-Wall,-Wno-attributes,-Wno-unknown-pragmas,-fvisibility=hidden)
  if(MLX_CHOLESKY_WERROR)
    target_compile_options(${target} PRIVATE -Werror=all-warnings -Xcompiler=-Werror)
  endif()
  target_link_libraries(_ext PRIVATE ${target})
endfunction()

# For the tensor-core kernels, PTX for 8.0 stands in for anything older, and for words such as `all`.
set(tensor_core_architectures ${CMAKE_CUDA_ARCHITECTURES})
list(TRANSFORM tensor_core_architectures REPLACE "^([1-7][0-9](-.*)?|[A-Za-z].*)$" 80-virtual)
list(REMOVE_DUPLICATES tensor_core_architectures)

add_kernels(portable_kernels "${CMAKE_CUDA_ARCHITECTURES}" src/gpu/cuda/portable.cu)
add_kernels(ampere_kernels "${tensor_core_architectures}" src/gpu/cuda/tensor_core/common.cu src/gpu/cuda/tensor_core/ampere.cu)
# wgmma exists only for this one architecture, whose name older CMakes cannot spell.
add_kernels(hopper_kernels OFF src/gpu/cuda/tensor_core/hopper.cu)
target_compile_options(hopper_kernels PRIVATE -gencode=arch=compute_90a,code=sm_90a)

target_sources(_ext PRIVATE src/gpu/cuda/allocate.cpp src/gpu/cuda/executor.cpp src/gpu/cuda/launch.cpp)
target_include_directories(_ext SYSTEM PRIVATE src/gpu/cuda/stand_in)
target_link_libraries(_ext PRIVATE CUDA::cudart_static)
