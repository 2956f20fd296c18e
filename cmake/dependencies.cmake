# Finds Python, nanobind and MLX. Sets MLX_VERSION, MLX_INCLUDE_DIR, MLX_LIBRARY, MLX_GPU (metal,
# cuda or none), and an MLX_ variable for each other fact that build_support/check_mlx.py prints.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
if(NOT Python_Development.Module_FOUND)
  message(FATAL_ERROR " Python's C headers are needed (on Debian: python3-dev).")
endif()

execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_hint
  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET HINTS "${nanobind_hint}")

# MLX's own CMake package names the Xcode and CUDA paths of the machine that built it.
execute_process(
  COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/build_support/check_mlx.py"
          "--root=${MLX_ROOT}" "--nanobind-version=${nanobind_VERSION}"
          "--nanobind-folder=${NB_DIR}"
  OUTPUT_VARIABLE mlx_facts
  ERROR_VARIABLE complaint
  RESULT_VARIABLE failed)
if(failed)
  # The leading space keeps CMake from wrapping the sentence.
  message(FATAL_ERROR " ${complaint}")
endif()
foreach(fact VERSION INCLUDE_DIR LIBRARY OUTSIDE_LIBRARY_DIR GPU CUDA_MAJOR OLDEST WARNING
             UPGRADE_COMMAND CHANGE_CUDA_COMMAND)
  string(JSON MLX_${fact} GET "${mlx_facts}" ${fact})
endforeach()

if(MLX_WARNING)
  message(WARNING " ${MLX_WARNING} Check this build with: python -m mlx_cholesky\n"
                  " If it fails, change to a tested MLX: ${MLX_UPGRADE_COMMAND}")
endif()
list(APPEND CMAKE_INSTALL_RPATH ${MLX_OUTSIDE_LIBRARY_DIR})
