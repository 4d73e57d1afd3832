#include "quadrature.h"

double exponential(double x) {
  double sum = 1, term = 1;
  for (int n = 1; n < 16; n++) sum += term *= x / n;
  return sum;
}

double sine(double x) {
  double sum = x, term = x;
  for (int n = 1; n < 10; n++) sum += term *= -x * x / (2 * n * (2 * n + 1));
  return sum;
}

double bessel(double x) {
  double sum = 1, term = 1;
  for (int n = 1; n < 10; n++) sum += term *= -x * x / (4 * n * n);
  return sum;
}

void integrateSeries() {
  integrate<exponential>("exp");
  integrate<sine>("sin");
  integrate<bessel>("bessel");
}
