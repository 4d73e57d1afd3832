#include "check.h"

static int failures;

void expect(const char *what, long seen, long wanted) {
  printf("%s %s = %ld\n", seen == wanted ? "ok" : "WRONG", what, seen);
  fflush(stdout);
  failures += seen != wanted;
}

int main() {
  EXPECT_REGION(0, target, { BALLAST v = omp_is_initial_device(); })
  checkState();
  checkParallelism();
  return failures > 0;
}
