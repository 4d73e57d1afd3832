#include "heat.h"

void diffuse(const double *before, double *after, int count) {
#pragma omp target teams distribute parallel for map(to : before[0 : count]) map(from : after[0 : count])
  for (int cell = 0; cell < count; cell++) {
    const int left = (cell + count - 1) % count, right = (cell + 1) % count;
    after[cell] = before[cell] + conductivity(left) * (before[left] - before[cell]) +
                  conductivity(cell) * (before[right] - before[cell]);
  }
}
