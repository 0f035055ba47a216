#include "check.h"

#define HALVE(value, lanes) for (int step = lanes / 2; step; step /= 2) value += __shfl_down(value, step)

__global__ void after_uneven_loop(int *out) {
  int sum = 0;
  for (int i = 0; i < threadIdx.x * 37 % 101; i++) sum += out[64 + i] + 1;
  HALVE(sum, 32);
  out[threadIdx.x] = __shfl(sum, 0);
}
__global__ void in_half_a_warp(int *out) {
  int sum = threadIdx.x;
  if (threadIdx.x < 16) HALVE(sum, 16);
  __syncthreads();
  out[threadIdx.x] = sum;
}
__global__ void after_early_return(int *out) {
  if (threadIdx.x >= 20) return;
  out[threadIdx.x] = __ballot(threadIdx.x % 2) + 2 * __all(threadIdx.x < 20) - __any(threadIdx.x > 25);
}
__global__ void scan_and_swap(int *out) {
  int sum = threadIdx.x;
  for (int step = 1; step < 32; step *= 2) {
    int before = __shfl_up(sum, step);
    if (threadIdx.x >= step) sum += before;
  }
  out[threadIdx.x] = __shfl_xor(sum, 1, 8);
}

__global__ void in_ptx(int *out) {
  int before, odd;
  asm volatile("shfl.up.b32 %0, %1, 1, 0;" : "=r"(before) : "r"(threadIdx.x));
  asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; vote.ballot.b32 %0, p;}" : "=r"(odd) : "r"(threadIdx.x % 2));
  out[threadIdx.x] = before + (odd & 0xFF);
}

int main() {
  int *out, total = 0;
  cudaMallocHost(&out, 1024);
  for (int i = 0; i < 256; i++) out[i] = 0;
  for (int i = 0; i < 32; i++) total += i * 37 % 101;
  after_uneven_loop<<<1, 32>>>(out); cudaThreadSynchronize();
  for (int i = 0; i < 32; i++) expect("after an uneven loop", out[i], total);
  in_half_a_warp<<<1, 32>>>(out); cudaThreadSynchronize();
  expect("in half a warp", out[0], 120);
  after_early_return<<<1, 32>>>(out); cudaThreadSynchronize();
  expect("votes", out[3], 0xAAAAA + 2);
  scan_and_swap<<<1, 32>>>(out); cudaThreadSynchronize();
  for (int i = 0; i < 32; i++) expect("scan", out[i], (i ^ 1) * ((i ^ 1) + 1) / 2);
  in_ptx<<<1, 32>>>(out); cudaThreadSynchronize();
  for (int i = 1; i < 32; i++) expect("PTX", out[i], i - 1 + 0xAA);
  return finish();
}
