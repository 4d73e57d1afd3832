// Calls that no single kernel's code shows the end of.
#include "check.cuh"
#include <new>

__device__ Operation slot;
__device__ Shape *shape;
__device__ __attribute__((weak)) int hook() { return 1; }
__device__ __attribute__((weak)) int fallback() { return 2; }
NOINLINE int triple(int v) { return 3 * v; }
NOINLINE int even(int n) { return n ? odd(n - 1) : 1; }
static NOINLINE int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

// It needs far more stack and shared memory than the kernel that calls it through a pointer.
static __device__ int hungry(int v) {
  __shared__ volatile int block[256];
  volatile int stack[100];
  for (int i = 0; i < 100; i++) block[i] = stack[i] = i * v;
  return stack[v] + block[99];
}

struct Square : Shape {
  int side = 7;
  __device__ int area() const override { return side * side; }
};

static __device__ const Operation operations[] = {triple, scale<5>};
__device__ Operation forHost = scale<7>;
static __device__ long storage[2];

KERNEL(storeHungry, slot = hungry)
KERNEL(callSlot, *out = slot(2))
KERNEL(callTable, *out = operations[threadIdx.x + 1](2) + operations[threadIdx.x](1))
KERNEL(makeSquare, shape = new (storage) Square)
KERNEL(callVirtual, *out = shape->area())
KERNEL(recurse, *out = fibonacci(8 + threadIdx.x) + 100 * even(6 + threadIdx.x))
KERNEL(callWeak, *out = 10 * hook() + fallback())
static KERNEL(local, *out = 1)

void checkCalls() {
  EXPECT(cudaDeviceSetLimit(cudaLimitStackSize, 8192), 0);
  EXPECT(run(storeHungry) + run(callSlot), 202);
  Operation operation;
  cudaMemcpyFromSymbol(&operation, forHost, sizeof operation);
  EXPECT(cudaMemcpyToSymbol(slot, &operation, sizeof operation) + run(callSlot), 14);
  EXPECT(run(callTable), 13);
  EXPECT(run(makeSquare) + run(callVirtual), 49);
  EXPECT(run(recurse), 121);
  EXPECT(run(callWeak), 52);
  EXPECT(run(local), 1);
}
