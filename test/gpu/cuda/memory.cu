// Shared memory, which is private to each launch, and what a kernel asks of its launch.
#include "check.cuh"

static __shared__ int tile[64];
extern __shared__ __align__(128) char alignedBytes[];

NOINLINE int viaTile(int v) {
  tile[threadIdx.x] = v;
  __syncthreads();
  return tile[blockDim.x - 1 - threadIdx.x];
}

KERNEL(reverse, if (int v = viaTile(threadIdx.x); threadIdx.x == 1) *out = v)
KERNEL(sumTile, viaTile(2); atomicAdd(out, tile[threadIdx.x]))
KERNEL(useBothKinds, __shared__ volatile char few[3]; few[threadIdx.x % 3] = 1; dynamicWords[threadIdx.x] = threadIdx.x;
       __syncthreads(); atomicAdd(out, dynamicWords[31 - threadIdx.x] + few[2]))
KERNEL(alignDynamic, __shared__ volatile char few[5]; few[threadIdx.x] = 1; char *volatile start = alignedBytes;
       *out = few[0] + (unsigned long)start % 128)
KERNEL(useMuch, dynamicWords[24999] = 6; __syncthreads(); *out = dynamicWords[24999 - threadIdx.x])
KERNEL(shuffle, atomicAdd(out, __shfl_xor_sync(~0u, threadIdx.x, 1) * __popc(__ballot_sync(~0u, threadIdx.x < 2))))
__launch_bounds__(64) KERNEL(bounded, *out = blockDim.x)

void checkMemory() {
  EXPECT(run(reverse, 64), 62);
  EXPECT(run(sumTile, 64), 128);
  EXPECT(run(useBothKinds, 32, 128), 528);
  EXPECT(run(alignDynamic, 1, 16), 1);
  EXPECT(cudaFuncSetAttribute(useMuch, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000) + run(useMuch, 1, 100000), 6);
  EXPECT(run(shuffle, 32), 992);
  EXPECT(run(bounded, 64), 64);
  EXPECT(run(bounded, 128) < 0, true);
}
