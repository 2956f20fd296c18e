# The Metal backend. The kernels are compiled on first use, so no Metal toolchain is needed here.

target_sources(_ext PRIVATE src/gpu/metal/executor.cpp)

# metal-cpp's inline methods send Objective-C messages. Its selectors are defined in libmlx, so
# MTL_PRIVATE_IMPLEMENTATION must not be defined here.
target_include_directories(_ext SYSTEM PRIVATE "${MLX_INCLUDE_DIR}/metal_cpp")
target_link_libraries(_ext PRIVATE objc)

# Left unset, the target is this Mac's own macOS. Conda's compilers set one older than MLX's.
if(CMAKE_OSX_DEPLOYMENT_TARGET AND CMAKE_OSX_DEPLOYMENT_TARGET VERSION_LESS 14.0)
  set(CMAKE_OSX_DEPLOYMENT_TARGET 14.0)
endif()
