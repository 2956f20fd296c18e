// Metal's keywords and attributes in terms of C++ for OpenCL, which has the same address spaces
// and most of the same restrictions. It comes before the source, as Metal's compiler does.
#pragma once

#define __METAL_VERSION__ 310
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

// `kernel` and `constant` are keywords in both. `thread` is left to mean OpenCL's generic space,
// since clang cannot construct objects in its private one; rules.py keeps the spaces apart.
#define device __global
#define threadgroup __local
#define thread

// OpenCL's keywords that are plain names in Metal.
#define global msl_global
#define local msl_local
#define generic msl_generic
#define pipe msl_pipe

// An attribute that is not here is an error. The syntax tree omits an annotation's own string, so
// the name goes in as an argument.
#ifdef OPTIMIZED
#define MSL_ATTRIBUTE(...)  // an annotated variable would stay on the stack
#else
#define MSL_ATTRIBUTE(...) clang::annotate("", __VA_ARGS__)
#endif
#define buffer(index) MSL_ATTRIBUTE("buffer", index)
#define max_total_threads_per_threadgroup(n) MSL_ATTRIBUTE("max_total_threads_per_threadgroup", n)
#define threadgroup_position_in_grid MSL_ATTRIBUTE("threadgroup_position_in_grid")
#define threadgroups_per_grid MSL_ATTRIBUTE("threadgroups_per_grid")
#define thread_index_in_threadgroup MSL_ATTRIBUTE("thread_index_in_threadgroup")
#define simdgroup_index_in_threadgroup MSL_ATTRIBUTE("simdgroup_index_in_threadgroup")
#define thread_index_in_simdgroup MSL_ATTRIBUTE("thread_index_in_simdgroup")
