# add_emulator(<target> <flattened source> [<kernel>...]) gives a target the stand-in for MLX's
# Metal device, with that source's kernels: all of them, or just those named.

include_guard(GLOBAL)

find_package(Boost CONFIG QUIET COMPONENTS context)
if(NOT TARGET Boost::context)
  message(FATAL_ERROR "The emulator needs Boost.Context (on Debian: libboost-context-dev).")
endif()

# Fused multiply-adds, as on a GPU. arm64 always has them.
set(EMULATOR_FLAGS -O2 -ffp-contract=fast -fno-math-errno -fno-strict-aliasing -fno-lto
                   -fno-stack-protector)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Shadow stacks do not survive a change of fiber.
  list(APPEND EMULATOR_FLAGS -mfma -fcf-protection=none)
endif()

# The sanitizers only instrument; runtime/memory.cpp takes the place of their libraries.
set(EMULATOR_KERNEL_FLAGS
    -fsanitize=thread,integer-divide-by-zero -fno-sanitize-recover=all
    -ftrivial-auto-var-init=pattern -fno-exceptions -Wno-attributes -Wno-unknown-pragmas)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND EMULATOR_KERNEL_FLAGS -fsanitize=bounds-strict
       --param=tsan-instrument-func-entry-exit=0)
else()
  # clang instruments last, and overlooks wide vector accesses.
  list(APPEND EMULATOR_KERNEL_FLAGS -fsanitize=array-bounds -fno-vectorize -fno-slp-vectorize
       -fno-sanitize-thread-func-entry-exit -Wno-pass-failed
       "SHELL:-mllvm -tsan-instrument-read-before-write")
endif()

function(add_emulator_objects name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
                                           CXX_VISIBILITY_PRESET hidden)
  target_compile_features(${name} PRIVATE cxx_std_20)
  target_compile_definitions(${name} PRIVATE NDEBUG)
  target_compile_options(${name} PRIVATE ${EMULATOR_FLAGS})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_link_libraries(${name} PRIVATE Boost::headers)
endfunction()

file(GLOB EMULATOR_SOURCES CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/runtime/*.cpp)
add_emulator_objects(emulator_runtime ${EMULATOR_SOURCES})
target_compile_options(emulator_runtime PRIVATE ${WARNING_FLAGS})
target_include_directories(emulator_runtime PRIVATE ${CMAKE_CURRENT_LIST_DIR}/include)
target_include_directories(emulator_runtime SYSTEM PRIVATE ${MLX_INCLUDE_DIR})

function(add_emulator target source)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  cmake_path(GET source STEM stem)
  set(kernels emulated_${stem})
  if(NOT TARGET ${kernels})
    set(table ${CMAKE_CURRENT_BINARY_DIR}/${kernels}.cpp)
    add_custom_command(
      OUTPUT ${table}
      COMMAND ${Python_EXECUTABLE} ${here}/kernel_table.py ${source} ${table} ${ARGN}
      DEPENDS ${here}/kernel_table.py ${source}
      VERBATIM)
    add_emulator_objects(${kernels} ${table})
    target_compile_options(${kernels} PRIVATE ${EMULATOR_KERNEL_FLAGS})
    target_include_directories(${kernels} PRIVATE ${here}/stdlib)
    if(TARGET metal_source)
      add_dependencies(${kernels} metal_source)
    endif()
  endif()

  target_include_directories(${target} BEFORE PRIVATE ${here}/include)
  target_link_libraries(${target} PRIVATE ${kernels} emulator_runtime Boost::context
                                          ${CMAKE_DL_LIBS})
endfunction()
