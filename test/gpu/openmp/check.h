// What the files of the OpenMP program share. Every case prints a line for each value that it checks.
#include <omp.h>
#include <stdio.h>

#define TEN(text) text text text text text text text text text text
// Enough weight that kernels fall in several partitions, for all the runtime that they have in common.
#define BALLAST asm volatile("// " TEN(TEN(TEN("weighs much, compiles at once, and does nothing at all when it runs; "))));
#define PRAGMA(text) _Pragma(#text)
#define EXPECT(value, wanted) expect(#value, value, wanted)
// Checks what a target region leaves in `v`.
#define EXPECT_REGION(wanted, directive, ...)                                                                          \
  {                                                                                                                    \
    int v = 0;                                                                                                         \
    PRAGMA(omp directive map(tofrom : v))                                                                              \
    __VA_ARGS__;                                                                                                       \
    expect(#directive, v, wanted);                                                                                     \
  }

void expect(const char *what, long seen, long wanted);
void checkParallelism(), checkState();

#pragma omp declare target
extern int total;
// Volatile, so that no constructor is run at compile time.
extern volatile int trail;
struct Marker {
  Marker(int mark) { trail = trail * 10 + mark; }
};
int sumInParallel(int count);
#pragma omp end declare target
