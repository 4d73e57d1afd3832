#include <cmath>
#include <cstdio>
#include <vector>

#include "heat.h"

int main() {
  const int count = 64;
  std::vector<double> cells(count), next(count);
  cells[0] = 100;
  for (int step = 0; step < 2; step++) {
    diffuse(cells.data(), next.data(), count);
    cells.swap(next);
  }
  const double heat = total(cells.data(), count);
  std::printf("peak %g, total %g\n", cells[0], heat);
  return std::abs(heat - 100) < 1e-9 ? 0 : 1;
}
