// A member of a static library.
#include "check.cuh"

static __device__ int counter = 70;
__device__ int fromArchive() { return counter++; }
KERNEL(inArchive, *out = fromArchive() + total)

void checkArchive() { EXPECT(run(inArchive), 80); }
