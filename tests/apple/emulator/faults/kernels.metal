// Small kernels that are correct when `fault` is 0. Other values each plant one mistake.
#include <metal_stdlib>

using namespace metal;

// Both arrays hold 256 floats, and in[i] is i.

kernel void bounds(const device float* in [[buffer(0)]], device float* out [[buffer(1)]],
                   constant int& fault [[buffer(2)]], uint index [[thread_index_in_threadgroup]]) {
  THREADGROUP_ARRAY(float, tile, 64);
  threadgroup float* shared = tile;
  const int i = int(index), last = i == 63;
  float own[2] = {0, 1};
  own[fault == 6 ? 2 * last : 0] = in[fault == 1 ? 193 + i : fault == 2 ? i - 1 : i];
  shared[fault == 4 ? i + last : i] = own[0];
  if (fault == 5) tile[i + last] = 0;
  if (fault == 7) ((device float*)in)[i] = 0;
  out[fault == 3 ? 193 + i : i] = shared[i] * own[1 / (fault == 8 ? 1 - last : 1)];
}

// How steel's loader moves four floats.
struct alignas(16) FourFloats {
  uint8_t bytes[16];
};

kernel void vectors(const device float* in [[buffer(0)]], device float* out [[buffer(1)]],
                    constant int& fault [[buffer(2)]], uint lane [[thread_index_in_simdgroup]]) {
  THREADGROUP_ARRAY(float, tile, 132);
  threadgroup float4* slot = (threadgroup float4*)(tile + 4 * lane + (fault == 2));
  *(threadgroup FourFloats*)(tile + 4 * lane) =
      *(const device FourFloats*)(in + (fault == 6 ? 2 : 0));
  *slot = *(const device float4*)(in + 4 * lane + (fault == 1 ? 2 : 0));
  float4 value = *slot;
  const float2 pair = *(const device float2*)(in + (fault == 5));
  value[fault == 4 ? 4 : 3] += pair.y;
  *(device float4*)(out + 4 * lane + (fault == 3)) = value;
}

kernel void initialisation(device float* out [[buffer(1)]], constant int& fault [[buffer(2)]],
                           uint3 group [[threadgroup_position_in_grid]],
                           uint lane [[thread_index_in_simdgroup]]) {
  THREADGROUP_ARRAY(float, tile, 32);
  device float* own = out + 32 * group.x + lane;
  if (fault != 1 || lane != 5) *own = 1;
  // What other threadgroups left in threadgroup memory must not count.
  if (fault != 2 || lane != 6 || group.x != 3) tile[lane] = 2;
  threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);
  *own += tile[lane];
}

METAL_FUNC void synchronise(int fault, mem_flags right, mem_flags wrong) {
  if (fault == 0) threadgroup_barrier(right);
  if (fault == 2) threadgroup_barrier(wrong);
  if (fault == 3) simdgroup_barrier(right);
}

kernel void share_tile(device float* out [[buffer(1)]], constant int& fault [[buffer(2)]],
                       uint i [[thread_index_in_threadgroup]]) {
  THREADGROUP_ARRAY(float, tile, 64);
  tile[i] = i;
  synchronise(fault, mem_flags::mem_threadgroup, mem_flags::mem_device);
  out[i] = tile[i % 32];
}

kernel void share_output(device float* out [[buffer(1)]], constant int& fault [[buffer(2)]],
                         uint i [[thread_index_in_threadgroup]]) {
  out[i] = i;
  synchronise(fault, mem_flags::mem_device, mem_flags::mem_threadgroup);
  out[64 + i] = out[i % 32];
}

kernel void share_in_simdgroup(device float* out [[buffer(1)]], constant int& fault [[buffer(2)]],
                               uint lane [[thread_index_in_simdgroup]]) {
  THREADGROUP_ARRAY(float, tile, 32);
  tile[lane] = lane;
  if (fault == 0) simdgroup_barrier(mem_flags::mem_threadgroup);
  if (fault == 1) simdgroup_barrier(mem_flags::mem_none);
  if (fault == 2) simdgroup_barrier(mem_flags::mem_device);
  const float one = simd_shuffle(1.0f, 0);  // Orders no memory.
  out[lane] = one * tile[31 - lane];
}

kernel void overwrite(device float* out [[buffer(1)]], constant int& fault [[buffer(2)]],
                      uint i [[thread_index_in_threadgroup]]) {
  THREADGROUP_ARRAY(float, tile, 1);
  if (i == 0 || (fault == 1 && i == 40)) tile[0] = 7;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  out[i] = simd_shuffle(tile[0], 0);
  if (fault == 0) threadgroup_barrier(mem_flags::mem_none);
  if (fault == 3) simdgroup_barrier(mem_flags::mem_threadgroup);
  // Thread 0 is the first reader, so a stamp that forgot the others would let it write.
  if (i == (fault == 2 ? 0 : 63)) tile[0] = 8;
}

kernel void neighbours(device float* out [[buffer(1)]], constant int& fault [[buffer(2)]],
                       uint3 group [[threadgroup_position_in_grid]],
                       uint lane [[thread_index_in_simdgroup]]) {
  if (lane == 0) out[fault == 1 ? 0 : group.x] = group.x;
}

kernel void fill(device float* out [[buffer(1)]], uint lane [[thread_index_in_simdgroup]]) {
  out[lane] = lane;
}

// Runs after `fill`. Threadgroup 0 changes a word that, with the fault, threadgroup 1 reads.
kernel void update(device float* out [[buffer(1)]], constant int& fault [[buffer(2)]],
                   uint3 group [[threadgroup_position_in_grid]],
                   uint lane [[thread_index_in_simdgroup]]) {
  if (lane == 0) out[group.x] += out[fault == 1 ? 0 : 31];
}

kernel void converge(device float* out [[buffer(1)]], constant int& fault [[buffer(2)]],
                     uint simdgroup [[simdgroup_index_in_threadgroup]],
                     uint lane [[thread_index_in_simdgroup]]) {
  if (fault == 1 && simdgroup == 1) return;
  if (fault == 2 && lane == 9) return;
  if (fault == 3 && simdgroup == 1) {
    threadgroup_barrier(mem_flags::mem_none);
  } else {
    threadgroup_barrier(mem_flags::mem_none);
  }
  if (simdgroup == 1) return;  // Allowed: no threadgroup barrier follows.

  float value = lane;
  if (fault != 4 || lane < 16) value = simd_shuffle(value, fault == 5 ? lane + 1 : 31 - lane);
  if (fault == 6 && lane == 3) simdgroup_barrier(mem_flags::mem_none);
  simdgroup_float8x8 m;
  m.thread_elements()[0] = m.thread_elements()[1] = 0;
  if (fault != 7 || lane > 0) simdgroup_multiply_accumulate(m, m, m, m);
  out[lane] = value;
}

kernel void fits(device float* out [[buffer(1)]]) {
  THREADGROUP_ARRAY(float, first, 4096);
  THREADGROUP_ARRAY(float, second, 4096);
}

kernel void too_large(device float* out [[buffer(1)]]) {
  THREADGROUP_ARRAY(float, first, 4096);
  THREADGROUP_ARRAY(float, second, 4097);
}

[[max_total_threads_per_threadgroup(64)]] kernel void copy(const device float* in [[buffer(0)]],
                                                           device float* out [[buffer(1)]],
                                                           constant int& shift [[buffer(2)]],
                                                           uint i [[thread_index_in_threadgroup]]) {
  out[i] = in[int(i) + shift];
}

// The rest show what the emulator computes.

kernel void denormals(const device float* in [[buffer(0)]], device float* out [[buffer(1)]],
                      uint lane [[thread_index_in_simdgroup]]) {
  out[lane] = 1.17549435e-38f / in[lane + 1];
}

// D = A B + C for the first three 8x8 matrices of `in`, with steel's formula for a lane's place.
kernel void product(const device float* in [[buffer(0)]], device float* out [[buffer(1)]],
                    uint lane [[thread_index_in_simdgroup]]) {
  const uint quad = lane / 4;
  const uint at = 8 * ((quad & 4) + lane / 2 % 4) + (quad & 2) * 2 + lane % 2 * 2;
  simdgroup_float8x8 m[3], d;
  for (uint i = 0; i < 6; ++i) m[i / 2].thread_elements()[i % 2] = in[i / 2 * 64 + at + i % 2];
  simdgroup_multiply_accumulate(d, m[0], m[1], m[2]);
  for (uint i = 0; i < 2; ++i) out[at + i] = d.thread_elements()[i];
}

// Every threadgroup faults, so the report tells which one ran first.
kernel void trip(device float* out [[buffer(1)]]) {
  out[-1] = 0;
}
