// A shared library, which registers an image of its own.
#include "check.cuh"

static __device__ int counter = 900;
KERNEL(countInPlugin, *out = ++counter)
KERNEL(countInPluginAgain, *out = counter += 2)

void checkPlugin() {
  EXPECT(run(countInPlugin), 901);
  EXPECT(run(countInPluginAgain), 903);
}
