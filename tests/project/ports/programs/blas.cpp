#include <ATen/ATen.h>
#include <THC/THC.h>
#include <TH/TH.h>

#include "check.h"

extern THCState *state;

// BLAS reads a row-major tensor as its transpose.
static void agree(const char *what, at::Tensor got, at::Tensor wanted) {
  expect(what, (got.to(at::kDouble) - wanted.to(at::kDouble)).abs().max().item<double>(), 0, 1e-4);
}

int main() {
  const int m = 5, n = 3, k = 7;
  auto gpu = at::device(at::kCUDA);
  auto a = at::randn({2, k, m}, gpu), b = at::randn({2, n, k}, gpu), c = at::randn({2, n, m}, gpu);
  auto wanted = 2 * b.bmm(a) + 3 * c;
  auto p = [](at::Tensor t) { return t.data_ptr<float>(); };

  auto out = c.clone(), turned = a[0].t().contiguous();
  THCudaBlas_Sgemm(state, 'n', 'n', m, n, k, 2, p(a), m, p(b), k, 3, p(out), m);
  agree("gemm", out[0], wanted[0]);
  out = c.clone();
  THCudaBlas_Sgemm(state, 't', 'n', m, n, k, 2, p(turned), k, p(b), k, 3, p(out), m);
  agree("transposed gemm", out[0], wanted[0]);
  out = c.clone();
  THCudaBlas_Sgemm(state, 'n', 'n', m, 1, k, 2, p(a), m, p(b), 1, 3, p(out), 1);
  agree("one column, with any stride", out[0][0], wanted[0][0]);
  out = c.clone();
  THCudaBlas_SgemmStridedBatched(state, 'n', 'n', m, n, k, 2, p(a), m, m * k, p(b), k, k * n, 3, p(out), m, m * n, 2);
  agree("strided gemm", out, wanted);

  out = c.clone();
  float *pointers[] = {p(a[0]), p(a[1]), p(b[0]), p(b[1]), p(out[0]), p(out[1])};
  auto table = static_cast<float **>(THCudaMalloc(state, sizeof pointers));
  THCudaCheck(cudaMemcpyAsync(table, pointers, sizeof pointers, cudaMemcpyHostToDevice, THCState_getCurrentStream(state)));
  THCudaBlas_SgemmBatched(state, 'n', 'n', m, n, k, 2, (const float **)table, m, (const float **)table + 2, k, 3, table + 4, m, 2);
  agree("batched gemm", out, wanted);
  THCudaFree(state, table);

  out = c.clone();
  THCudaBlas_Sgemv(state, 't', k, m, 2, p(turned), k, p(b), 1, 3, p(out), 1);
  agree("gemv", out[0][0], wanted[0][0]);
  out = c.clone();
  THCudaBlas_Sger(state, m, n, 2, p(a), 1, p(b), 1, p(out), m);
  agree("ger", out[0], c[0] + 2 * at::outer(b[0][0].slice(0, 0, n), a[0][0]));
  auto x = at::randn({k}, gpu.dtype(at::kDouble));
  expect("dot", THCudaBlas_Ddot(state, k, x.data_ptr<double>(), 1, x.data_ptr<double>(), 1), x.dot(x).item<double>(), 1e-9);

  a = a.cpu(), b = b.cpu(), turned = turned.cpu(), wanted = wanted.cpu();
  out = c.cpu();
  THFloatBlas_gemm('t', 'n', m, n, k, 2, p(turned), k, p(b), k, 3, p(out), m);
  agree("gemm on the CPU", out[0], wanted[0]);
  out = c.cpu();
  THFloatBlas_gemv('t', k, m, 2, p(turned), k, p(b), 1, 3, p(out), 1);
  agree("transposed gemv on the CPU", out[0][0], wanted[0][0]);
  out = c.cpu();
  THFloatBlas_gemv('n', m, k, 2, p(a), m, p(b), 1, 3, p(out), 1);
  agree("gemv on the CPU", out[0][0], wanted[0][0]);
  return finish();
}
