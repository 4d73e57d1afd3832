// What the files of the CUDA program share. Every case prints a line for each value that it checks.
#include <cstdio>

#define TEN(text) text text text text text text text text text text
// Enough weight that a kernel gets a partition of its own, also with -g.
#define BALLAST asm volatile("// " TEN(TEN(TEN("weighs much, compiles at once, and does nothing at all when it runs; "))));
#define KERNEL(name, ...) __global__ void name(int *out) { BALLAST __VA_ARGS__; }
#define NOINLINE __device__ __attribute__((noinline))

void expect(const char *what, long seen, long wanted);
#define EXPECT(value, wanted) expect(#value, value, wanted)
// The kernel's result, or its error code negated.
int run(void (*kernel)(int *), int threads = 1, int sharedBytes = 0);

typedef int (*Operation)(int);
struct Shape {
  __device__ virtual int area() const { return 1; }
};

extern __device__ int total, *cursor, numbers[4];
extern __device__ Operation slot;
extern __device__ Shape *shape;
extern __device__ const char *said;
extern __constant__ int tuning[4], bank[10000];
extern __shared__ int dynamicWords[];

__device__ int hook(), fallback(), odd(int), triple(int), fromArchive(), viaTile(int);
__device__ const char *motto();
inline __device__ int ticket() {
  static int next = 5;
  return next++;
}
template <int N> __device__ int tally = N;
template <int N> NOINLINE int scale(int v) { return v * N; }
template <int N> KERNEL(addToTally, *out = tally<N> += scale<N>(2))

void checkState(), checkMemory(), checkCalls(), checkRuntime(), checkOtherFile(), checkArchive(), checkPlugin();
