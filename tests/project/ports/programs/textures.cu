#include "check.h"

texture<float> line, other;
texture<uchar4, 1, cudaReadModeNormalizedFloat> colours;
texture<float, 2, cudaReadModeElementType> image;
texture<float, 3> volume;
surface<void, 2> canvas;

const int N = 128, W = 16, H = 8;

__device__ float through_argument(texture<float> t, int i) { return tex1Dfetch(t, i); }
__global__ void fetch(float *out, int first) { out[threadIdx.x] = through_argument(line, first + threadIdx.x); }
__global__ void fetch_late(float *out) {
  for (long long start = clock64(); clock64() - start < 50000000;) {}
  out[threadIdx.x] = tex1Dfetch(line, threadIdx.x) - tex1Dfetch(other, threadIdx.x);
}
__global__ void fetch_green(float *out) { out[threadIdx.x] = tex1Dfetch(colours, threadIdx.x).y; }
__global__ void sample(float *out, float x, float y) { *out = tex2D(image, x, y); }
__global__ void sample_volume(float *out) { *out = tex3D(volume, 1.5f, 2.5f, 3.5f); }
__global__ void paint() { surf2Dwrite(2 * surf2Dread<float>(canvas, 4 * 3, 2), canvas, 4 * 3, 2); }

float *result, got[N];
void collect() { cudaMemcpy(got, result, sizeof got, cudaMemcpyDeviceToHost); }
float at(float x, float y) { sample<<<1, 1>>>(result, x, y); collect(); return got[0]; }

int main() {
  float host[4 * N], *data;
  for (int i = 0; i < 4 * N; i++) host[i] = i;
  cudaMalloc(&result, sizeof got);
  cudaMalloc(&data, sizeof host);
  cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice);

  cudaBindTexture(0, line, data, N * sizeof(float));
  fetch<<<1, N>>>(result, 1); collect();
  for (int i = 0; i < N; i++) expect("fetch, and 0 past the end", got[i], i + 1 < N ? i + 1 : 0);

  cudaBindTexture(0, line, data);
  fetch<<<1, N>>>(result, N); collect();
  expect("no size", got[5], N + 5);

  size_t offset;
  cudaBindTexture(&offset, line, data + 3, N * sizeof(float));
  fetch<<<1, N>>>(result, offset / sizeof(float)); collect();
  for (int i = 0; i < N; i++) expect("offset", got[i], i + 3);

  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaBindTexture(0, line, data + N, N * sizeof(float));
  cudaBindTexture(0, other, data, N * sizeof(float));
  fetch_late<<<1, N, 0, stream>>>(result);
  cudaBindTexture(0, line, data, N * sizeof(float));
  cudaUnbindTexture(other);
  cudaStreamSynchronize(stream); collect();
  expect("a running kernel keeps its binding", got[7], N);

  uchar4 pixels[N], *on_device;
  for (int i = 0; i < N; i++) pixels[i] = make_uchar4(0, i, 0, 0);
  cudaMalloc(&on_device, sizeof pixels);
  cudaMemcpy(on_device, pixels, sizeof pixels, cudaMemcpyHostToDevice);
  cudaBindTexture(0, colours, on_device, sizeof pixels);
  fetch_green<<<1, N>>>(result); collect();
  for (int i = 0; i < N; i++) expect("normalized read", got[i], i / 255.0, 1e-6);

  cudaBindTexture2D(0, image, data, W, H, 4 * W * sizeof(float));
  expect("pitched", at(3.5f, 2.5f), 2 * 4 * W + 3);
  expect("clamped by default", at(-4, 100), (H - 1) * 4 * W);

  cudaArray_t array;
  cudaMallocArray(&array, &image.channelDesc, W, H, cudaArraySurfaceLoadStore);
  cudaMemcpy2DToArray(array, 0, 0, host, W * 4, W * 4, H, cudaMemcpyHostToDevice);
  cudaBindTextureToArray(image, array);
  expect("nearest", at(4, 2.5f), 2 * W + 4);
  image.filterMode = cudaFilterModeLinear;
  expect("filtered after binding", at(4, 2.5f), 2 * W + 3.5);
  image.normalized = true;
  expect("normalized and clamped", at(1 + 3.5f / W, 2.5f / H), 2 * W + W - 1);
  image.addressMode[0] = image.addressMode[1] = cudaAddressModeWrap;
  expect("wrapped", at(1 + 3.5f / W, 1 + 2.5f / H), 2 * W + 3);

  cudaBindSurfaceToArray(canvas, array);
  paint<<<1, 1>>>();
  expect("surface", at(3.5f / W, 2.5f / H), 2 * (2 * W + 3));

  cudaMemcpy3DParms copy = {0};
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  copy.extent = make_cudaExtent(4, 4, 4);
  cudaMalloc3DArray(&copy.dstArray, &format, copy.extent);
  copy.srcPtr = make_cudaPitchedPtr(host, 16, 4, 4);
  copy.kind = cudaMemcpyHostToDevice;
  cudaMemcpy3D(&copy);
  cudaBindTextureToArray(volume, copy.dstArray, format);
  sample_volume<<<1, 1>>>(result); collect();
  expect("3D", got[0], 1 + 2 * 4 + 3 * 16);
  return finish();
}
