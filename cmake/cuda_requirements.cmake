# Sets CMAKE_CUDA_COMPILER, or stops: a CUDA MLX never gets a CPU-only build.

# Earlier releases do not export their CUDA command encoder.
set(MLX_OLDEST 0.32.4)
if(MLX_VERSION VERSION_LESS MLX_OLDEST)
  message(FATAL_ERROR " The CUDA backend needs MLX ${MLX_OLDEST} or later, but MLX ${MLX_VERSION} "
                      "is installed. To upgrade it: ${MLX_UPGRADE_COMMAND}")
endif()

if(CMAKE_CUDA_COMPILER)
  set(nvcc ${CMAKE_CUDA_COMPILER})
elseif(EXISTS "$ENV{CUDACXX}")
  set(nvcc "$ENV{CUDACXX}")
elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
  separate_arguments(nvcc UNIX_COMMAND "$ENV{CUDACXX}")  # it may carry options
else()
  find_program(found_nvcc nvcc NO_CACHE
               PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  set(nvcc "${found_nvcc}")
endif()

execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE nvcc_banner ERROR_QUIET)
if(NOT nvcc_banner MATCHES "release ([0-9]+)")
  message(FATAL_ERROR " The installed MLX is a CUDA build, which needs nvcc: install version "
                      "${MLX_CUDA_MAJOR} of the CUDA toolkit, and put nvcc on PATH or in CUDACXX.")
endif()

# The module would bring a second CUDA runtime into MLX's process, and need that one's driver.
set(nvcc_major ${CMAKE_MATCH_1})
if(NOT nvcc_major EQUAL MLX_CUDA_MAJOR)
  set(remedy "Put nvcc ${MLX_CUDA_MAJOR} on PATH or in CUDACXX.")
  if(nvcc_major MATCHES "^(12|13)$")  # those that MLX has a build for
    string(REPLACE "@NEW@" ${nvcc_major} command "${MLX_CHANGE_CUDA_COMMAND}")
    string(APPEND remedy " Or, to change MLX: ${command}")
  endif()
  message(FATAL_ERROR " The installed MLX is built for CUDA ${MLX_CUDA_MAJOR}, "
                      "but nvcc is of CUDA ${nvcc_major}. ${remedy}")
endif()

if(found_nvcc)
  set(CMAKE_CUDA_COMPILER "${found_nvcc}" CACHE FILEPATH "The CUDA compiler")
endif()
