#include "heat.h"

double total(const double *cells, int count) {
  double sum = 0;
#pragma omp target teams distribute parallel for map(to : cells[0 : count]) reduction(+ : sum)
  for (int cell = 0; cell < count; cell++) sum += cells[cell];
  return sum;
}
