// Each mode of the device runtime, whose state every partition has its own copy of.
#include "check.h"
#include <math.h>

#pragma omp declare target
static Marker last(5);
#pragma omp end declare target

__attribute__((noinline)) int sumInParallel(int count) {
  int sum = 0;
#pragma omp parallel for reduction(+ : sum)
  for (int i = 0; i < count; i++) sum += i;
  return sum;
}

void checkParallelism() {
  EXPECT_REGION(49995000, target teams distribute parallel for reduction(+ : v), for (int i = 0; i < 10000; i++) { BALLAST v += i; })
  EXPECT_REGION(9999, target teams distribute parallel for reduction(max : v), for (int i = 0; i < 10000; i++) { BALLAST v = i > v ? i : v; })
  EXPECT_REGION(4995, target, { BALLAST v = sumInParallel(100) + sumInParallel(10); })
  EXPECT_REGION(360, target teams distribute reduction(+ : v), for (int i = 0; i < 8; i++) { BALLAST v += sumInParallel(10); })
  EXPECT_REGION(1440, target parallel num_threads(32) reduction(+ : v), { BALLAST v += sumInParallel(10); })
  EXPECT_REGION(4950, target parallel for schedule(dynamic, 3) reduction(+ : v), for (int i = 0; i < 100; i++) { BALLAST v += i; })
  EXPECT_REGION(32, target parallel num_threads(32), { BALLAST PRAGMA(omp atomic) v++; })
  EXPECT_REGION(3, target, { BALLAST PRAGMA(omp task shared(v)) v = 3; PRAGMA(omp taskwait) })
  // Too large for the runtime's stack in shared memory, so it comes from the heap.
  EXPECT_REGION(2999, target, {
    BALLAST int many[3000];
    PRAGMA(omp parallel for) for (int i = 0; i < 3000; i++) many[i] = i;
    v = many[2999 - v];
  })
  EXPECT_REGION(-852200, target, { BALLAST v = 1e6 * sin(1e22 + v); })
  EXPECT_REGION(1, target, { BALLAST v = omp_get_device_num() + (omp_get_num_devices() > 0); })
}
