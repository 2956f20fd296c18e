# Cross-compiles for Apple silicon with zig, for the Python in Python_EXECUTABLE.

set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 23.0)
set(CMAKE_CXX_COMPILER_TARGET aarch64-macos.14.0)  # the oldest that MLX supports
set(CMAKE_SYSTEM_PROCESSOR arm64)
# The host's Python runs the build's scripts and lends its headers.
set(CMAKE_CROSSCOMPILING_EMULATOR env)

set(CMAKE_CXX_COMPILER "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/zig_cxx.py")
foreach(step CREATE APPEND)
  set(CMAKE_CXX_ARCHIVE_${step} "\"${Python_EXECUTABLE}\" -m ziglang ar qcs <TARGET> <OBJECTS>")
endforeach()
set(CMAKE_CXX_ARCHIVE_FINISH "")

set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES Python_EXECUTABLE)

# There is no install_name_tool, so link with the installed rpath from the start.
set(CMAKE_INSTALL_NAME_TOOL false)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
