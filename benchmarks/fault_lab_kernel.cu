// The one kernel of the fault lab's home-built package. `run` returns 0 if it ran.
#include <cstdio>

__global__ void mark(int *out) { *out = 1; }

extern "C" int run() {
    int *device, host = 0;
    cudaMalloc(&device, sizeof host);
    mark<<<1, 1>>>(device);
    if (cudaError_t error = cudaGetLastError()) fprintf(stderr, "mark: %s\n", cudaGetErrorString(error));
    cudaMemcpy(&host, device, sizeof host, cudaMemcpyDeviceToHost);
    return host != 1;
}
