# The programs that the emulator's own tests run. conftest.py configures and builds them.
cmake_minimum_required(VERSION 3.25...4.1)
project(emulator_faults LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(WARNING_FLAGS -Wall -Wextra -Wno-missing-field-initializers)
add_compile_definitions(NDEBUG)

include(../emulator.cmake)

function(use_mlx target)
  target_compile_options(${target} PRIVATE ${WARNING_FLAGS})
  target_include_directories(${target} SYSTEM PRIVATE ${MLX_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE ${MLX_LIBRARY})
endfunction()

add_executable(planted planted.cpp)
target_include_directories(planted PRIVATE ..)
use_mlx(planted)
add_emulator(planted ${PROJECT_SOURCE_DIR}/kernels.metal)

# The real factorization three times: as it is, and with each of two faults in a copy.
set(root ${PROJECT_SOURCE_DIR}/../../../..)
set(copies ${PROJECT_BINARY_DIR}/copies)
execute_process(
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/mutate.py ${MLX_INCLUDE_DIR} ${copies}
  COMMAND_ERROR_IS_FATAL ANY)

file(GLOB_RECURSE planner ${root}/src/plan/*.cpp)
add_library(host OBJECT factor.cpp ${root}/src/gpu/problems.cpp ${root}/src/gpu/operation.cpp
                        ${root}/src/gpu/settings.cpp ${root}/src/common/allocate.cpp ${planner})
target_compile_definitions(host PRIVATE MLX_CHOLESKY_BACKEND="emulator")
target_include_directories(host PUBLIC ${root}/src ${root} ${copies}/intact)
use_mlx(host)

function(add_factorization name executor source)
  add_executable(${name} ${executor})
  target_include_directories(${name} BEFORE PRIVATE ${copies}/${source})
  target_link_libraries(${name} PRIVATE host)
  use_mlx(${name})
  add_emulator(${name} ${copies}/${source}/${source}.metal ${ARGN})
endfunction()

set(kernels cholesky_potf2_rows cholesky_trsm_rows cholesky_syrk_rows cholesky_fixup_rows)
add_factorization(intact ${root}/src/gpu/metal/executor.cpp intact ${kernels})
add_factorization(not_rebound ${copies}/executor.cpp intact ${kernels})
add_factorization(no_barrier ${root}/src/gpu/metal/executor.cpp no_barrier ${kernels})
