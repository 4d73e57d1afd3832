#include "quadrature.h"

// Each solves an equation for y by Newton's method.

// y^2 = 1 + x
double squareRoot(double x) {
  double y = 1;
  for (int round = 0; round < 6; round++) y = (y + (1 + x) / y) / 2;
  return y;
}

// y^3 = 1 + x
double cubeRoot(double x) {
  double y = 1;
  for (int round = 0; round < 6; round++) y = (2 * y + (1 + x) / (y * y)) / 3;
  return y;
}

// y^5 + y = x
double bringRadical(double x) {
  double y = x;
  for (int round = 0; round < 8; round++) y -= (y * y * y * y * y + y - x) / (5 * y * y * y * y + 1);
  return y;
}

void integrateRoots() {
  integrate<squareRoot>("sqrt");
  integrate<cubeRoot>("cbrt");
  integrate<bringRadical>("quintic");
}
