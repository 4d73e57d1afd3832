#include "check.cuh"

static int failures;

void expect(const char *what, long seen, long wanted) {
  printf("%s %s = %ld\n", seen == wanted ? "ok" : "WRONG", what, seen);
  fflush(stdout);
  failures += seen != wanted;
}

int run(void (*kernel)(int *), int threads, int sharedBytes) {
  int *out, result = 0;
  cudaMalloc(&out, sizeof result);
  cudaMemset(out, 0, sizeof result);
  kernel<<<1, threads, sharedBytes>>>(out);
  cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost);
  cudaFree(out);
  const int error = cudaGetLastError();
  return error ? -error : result;
}

int main() {
  // The last one ends in a failed assertion, after which the GPU takes no more work.
  for (auto check : {checkState, checkMemory, checkCalls, checkOtherFile, checkArchive, checkPlugin, checkRuntime}) check();
  return failures > 0;
}
