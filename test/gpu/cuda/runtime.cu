// What the driver and libdevice supply.
#include "check.cuh"
#include <cassert>
#include <new>

static __device__ int *allocated, *created;
__device__ cudaTextureObject_t texture;

KERNEL(print, printf("ok printf %d %s %.1f\n", 1, "text", 2.5))
KERNEL(printAgain, printf("ok printf %d %s\n", 2, "text"))
KERNEL(allocate, *(allocated = (int *)malloc(4)) = 3; created = new int(4))
KERNEL(release, *out = *allocated * *created; free(allocated); delete created)
// A large argument takes the path through libdevice's table.
KERNEL(sine, *out = 1e6 * sin(1e22 + threadIdx.x))
KERNEL(cosine, *out = 1e6 * cos(1e22 + threadIdx.x) + powf(2 + threadIdx.x, 3) + lgamma(1.0 + threadIdx.x))
KERNEL(fetch, *out = tex1Dfetch<int>(texture, 2))
KERNEL(fail, assert(threadIdx.x == 1))

static int makeTexture() {
  cudaResourceDesc resource{cudaResourceTypeLinear};
  const int values[] = {5, 6, 7, 8};
  resource.res.linear = {nullptr, cudaCreateChannelDesc<int>(), sizeof values};
  cudaMalloc(&resource.res.linear.devPtr, sizeof values);
  cudaMemcpy(resource.res.linear.devPtr, values, sizeof values, cudaMemcpyHostToDevice);
  const cudaTextureDesc description{};
  cudaTextureObject_t object;
  cudaCreateTextureObject(&object, &resource, &description, nullptr);
  return cudaMemcpyToSymbol(texture, &object, sizeof object);
}

void checkRuntime() {
  EXPECT(run(print) + run(printAgain), 0);
  EXPECT(run(allocate) + run(release), 12);
  EXPECT(run(sine), -852200);
  EXPECT(run(cosine), 523222);
  EXPECT(makeTexture() + run(fetch), 7);
  EXPECT(run(fail), -cudaErrorAssert);
}
