#include "check.h"

int clock_of(const cudaDeviceProp &properties) { return properties.clockRate; }
__global__ void increase(int *number) { ++*number; }

int main() {
  int count, wanted, *number, where;
  cudaGetDeviceCount(&count);
  for (int device = 0; device < count; device++) {
    cudaDeviceProp properties;
    cudaGetDeviceProperties(&properties, device);
    cudaDeviceGetAttribute(&wanted, cudaDevAttrMemoryClockRate, device);
    expect("the memory's clock", properties.memoryClockRate, wanted);
    cudaDeviceGetAttribute(&wanted, cudaDevAttrClockRate, device);
    expect("the clock", clock_of(properties), wanted);
    expect("it ticks", wanted > 0, true);
  }
  cudaMallocManaged(&number, 4096);
  *number = 1;
  expect("advice", cudaMemAdvise(number, 4096, cudaMemAdviseSetPreferredLocation, cudaCpuDeviceId), 0);
  cudaMemRangeGetAttribute(&where, 4, cudaMemRangeAttributePreferredLocation, number, 4096);
  expect("the preferred place", where, cudaCpuDeviceId);
  expect("prefetch", cudaMemPrefetchAsync(number, 4096, 0), 0);
  increase<<<1, 1>>>(number);
  cudaThreadSynchronize();
  cudaMemRangeGetAttribute(&where, 4, cudaMemRangeAttributeLastPrefetchLocation, number, 4096);
  expect("the place", where, 0);
  expect("the number", *number, 2);
  return finish();
}
