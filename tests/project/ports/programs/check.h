// Each program is written for CUDA 8 or torch 1.4, and compares its results with plain loops.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static int compared;

static void expect(const char *what, double got, double wanted, double tolerance = 0) {
  compared++;
  if (fabs(got - wanted) <= tolerance) return;
  printf("%s: %g, not %g\n", what, got, wanted);
  exit(1);
}

static int finish() {
  expect("the last error", cudaDeviceSynchronize() + cudaGetLastError(), 0);
  printf("%d results agree\n", compared);
  return 0;
}
