// Reaches into the other files, and repeats their local names.
#include "check.cuh"

static __device__ int counter = 500;
__device__ int hook() { return 5; }
__device__ int even(int);
NOINLINE int odd(int n) { return n ? even(n - 1) : 0; }

static KERNEL(local, *out = ++counter)
KERNEL(readOthersState, *out = total + tuning[1] + bank[9999] + *cursor)
KERNEL(takeAnotherTicket, *out = ticket())
KERNEL(hearMotto, *out = said == motto())
KERNEL(storeTriple, slot = triple)
KERNEL(compareSlot, *out = (slot == triple) + slot(10))
KERNEL(measureShape, *out = shape->area() + 1)
KERNEL(borrowTile, if (int v = viaTile(threadIdx.x); threadIdx.x == 0) *out = v)
KERNEL(callArchive, *out = fromArchive())

void checkOtherFile() {
  EXPECT(run(local), 501);
  EXPECT(run(readOthersState), 39);
  EXPECT(run(takeAnotherTicket), 6);
  EXPECT(run(addToTally<3>), 15);
  EXPECT(run(hearMotto), 1);
  EXPECT(run(storeTriple) + run(compareSlot), 31);
  EXPECT(run(measureShape), 50);
  EXPECT(run(borrowTile, 32), 31);
  EXPECT(run(callArchive), 70);
}
