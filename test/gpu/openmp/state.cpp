// Variables, constructors and function pointers that kernels of several partitions and the host share.
#include "check.h"

#pragma omp declare target
int total = 10;
volatile int trail;
static int counter = 100;
__attribute__((constructor)) static void start() { Marker(2); }
__attribute__((constructor)) static void proceed() { Marker(3); }
static Marker later(4), earliest __attribute__((init_priority(200)))(1);
static int (*stored)(int);
static int triple(int v) { return 3 * v; }
#pragma omp end declare target

int linked = 6;
#pragma omp declare target link(linked)
int negate(int v) { return -v; }
#pragma omp declare target to(negate) indirect

void checkState() {
  EXPECT_REGION(15, target, { BALLAST v = total += 5; })
  EXPECT_REGION(30, target, { BALLAST v = total *= 2; })
#pragma omp target update from(total)
  EXPECT(total++, 30);
#pragma omp target update to(total)
  EXPECT_REGION(132, target, { BALLAST v = total + ++counter; })
  EXPECT_REGION(102, target, { BALLAST v = ++counter; })
  EXPECT_REGION(12, target map(linked), { BALLAST v = linked *= 2; })
  EXPECT_REGION(13, target map(linked), { BALLAST v = linked + 1; })
  EXPECT_REGION(12345, target, { BALLAST v = trail; })
  EXPECT_REGION(0, target, { BALLAST stored = triple; })
  EXPECT_REGION(22, target, { BALLAST v = stored(7) + (stored == triple); })
  EXPECT_REGION(0, target, { BALLAST stored = negate; })
  EXPECT_REGION(-7, target, { BALLAST v = stored(7); })
  EXPECT_REGION(1, target, { BALLAST v = printf("ok printf %d\n", total) >= 0; })
}
