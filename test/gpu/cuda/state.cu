// Variables that kernels of several partitions and the host must all see as one.
#include "check.cuh"

__device__ int total = 10, numbers[4] = {1, 2, 3, 4}, *cursor = numbers + 1, onlyHostWrites = 1;
__device__ const char *said;
__constant__ int tuning[4] = {1, 1, 1, 1}, bank[10000] = {7};
static __device__ int counter = 100, seenByHost = 3;
static __constant__ int privateTuning = 2;
static __device__ const int primes[] = {2, 3, 5, 7};
static __device__ const int *kept;
// Clang 22 leaves a static variable undefined if a kernel uses it before the host does.
void *nameEarly(bool first) { return first ? &seenByHost : &privateTuning; }
__device__ const char *motto() { return "one\0motto"; }

KERNEL(addToTotal, *out = total += 5)
KERNEL(doubleTotal, *out = total *= 2)
KERNEL(readOnlyHostWrites, *out = onlyHostWrites)
KERNEL(countUp, *out = ++counter)
KERNEL(countDown, *out = counter -= 10)
KERNEL(squareSeenByHost, *out = seenByHost *= seenByHost)
KERNEL(readTuning, *out = tuning[1] * privateTuning)
KERNEL(readBank, *out = bank[threadIdx.x] + bank[9999])
KERNEL(readBankAgain, *out = bank[threadIdx.x + 9999])
KERNEL(advance, *out = *cursor++ += 40)
KERNEL(findCursor, *out = (cursor - numbers) * 100 + numbers[1])
KERNEL(keepAddresses, kept = primes; said = motto())
KERNEL(compareAddresses, *out = (kept == primes) + 2 * (said == motto()))
KERNEL(takeTicket, *out = ticket())

template <class T> static int read(T &symbol) {
  int value = -1;
  cudaMemcpyFromSymbol(&value, symbol, sizeof value);
  return value;
}

template <class T> static int write(T &symbol, int value, int index = 0) {
  return cudaMemcpyToSymbol(symbol, &value, sizeof value, index * sizeof value);
}

void checkState() {
  EXPECT(run(addToTotal), 15);
  EXPECT(run(doubleTotal), 30);
  EXPECT(read(total), 30);
  EXPECT(write(total, 4) + run(addToTotal), 9);
  EXPECT(write(onlyHostWrites, 8) + run(readOnlyHostWrites), 8);
  EXPECT(run(countUp), 101);
  EXPECT(run(countDown), 91);
  EXPECT(write(seenByHost, 6) + run(squareSeenByHost), 36);
  EXPECT(read(seenByHost), 36);
  EXPECT(run(readTuning), 2);
  EXPECT(write(tuning, 7, 1) + write(privateTuning, 3) + run(readTuning), 21);
  EXPECT(write(bank, 20, 9999) + run(readBank), 27);
  EXPECT(run(readBankAgain), 20);
  EXPECT(run(advance), 42);
  EXPECT(run(findCursor), 242);
  EXPECT(run(keepAddresses) + run(compareAddresses), 3);
  EXPECT(run(takeTicket), 5);
  EXPECT(run(addToTally<3>), 9);
  EXPECT(run(addToTally<4>), 12);
  EXPECT(read(tally<3>), 9);
}
