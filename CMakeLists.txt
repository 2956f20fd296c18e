cmake_minimum_required(VERSION 3.25...4.1)
project(mlx_cholesky LANGUAGES CXX)

option(MLX_CHOLESKY_EMULATOR "Run the Metal executor and kernels on the CPU, with checks" OFF)
option(MLX_CHOLESKY_WERROR "Treat compiler warnings as errors" OFF)
set(MLX_ROOT "" CACHE PATH "The folder with MLX's include/ and lib/ (default: the installed one)")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The layout of MLX's classes depends on NDEBUG, and its wheels are built with it.
add_compile_definitions(NDEBUG)

# A kernel's argument that a plan leaves out is zero, on purpose.
set(WARNING_FLAGS -Wall -Wextra -Wno-missing-field-initializers)
if(MLX_CHOLESKY_WERROR)
  list(APPEND WARNING_FLAGS -Werror)
endif()

include(cmake/dependencies.cmake)
include(cmake/metal_source.cmake)

if(MLX_CHOLESKY_EMULATOR)
  set(BACKEND emulator)
elseif(MLX_GPU STREQUAL "none")
  set(BACKEND cpu)
else()
  set(BACKEND ${MLX_GPU})
endif()
message(STATUS "mlx-cholesky: ${BACKEND} backend, for MLX ${MLX_VERSION} (${MLX_LIBRARY})")

file(GLOB_RECURSE sources RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "^src/gpu/(cuda|metal|none)/")
# Sharing MLX's nanobind domain is what lets an mx.array cross into this module.
nanobind_add_module(_ext NB_STATIC FREE_THREADED NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN mlx
                    ${sources})
add_dependencies(_ext metal_source)
target_include_directories(_ext PRIVATE src . "${GENERATED_DIR}")
target_include_directories(_ext SYSTEM PRIVATE "${MLX_INCLUDE_DIR}")
target_compile_definitions(_ext PRIVATE MLX_CHOLESKY_BACKEND="${BACKEND}")
target_compile_options(_ext PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${WARNING_FLAGS}>")
target_link_libraries(_ext PRIVATE "${MLX_LIBRARY}")
if(NOT APPLE)
  # Parsing these is much of each file's time.
  target_precompile_headers(_ext PRIVATE <mlx/ops.h> <mlx/primitives.h> <mlx/utils.h>)
endif()

if(BACKEND STREQUAL "metal")
  include(cmake/metal.cmake)
elseif(BACKEND STREQUAL "emulator")
  target_sources(_ext PRIVATE src/gpu/metal/executor.cpp)
  include(tests/apple/emulator/emulator.cmake)
  add_emulator(_ext "${METAL_FLAT}")
elseif(BACKEND STREQUAL "cuda")
  include(cmake/cuda_requirements.cmake)
  include(cmake/cuda.cmake)
else()
  target_sources(_ext PRIVATE src/gpu/none/executor.cpp)
endif()

set(origin "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
set_property(TARGET _ext APPEND PROPERTY INSTALL_RPATH "${origin}/../mlx/lib")

configure_file(cmake/_build.py.in "${GENERATED_DIR}/_build.py" @ONLY)
install(TARGETS _ext LIBRARY DESTINATION mlx_cholesky)
install(FILES "${GENERATED_DIR}/_build.py" DESTINATION mlx_cholesky)
