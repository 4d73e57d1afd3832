#include "quadrature.h"

double parabola(double x) { return 3 * x * x; }

double smoothstep(double x) { return x * x * (3 - 2 * x); }

double legendre(double x) {
  double before = 1, now = x;
  for (int degree = 2; degree <= 9; degree++) {
    const double next = ((2 * degree - 1) * x * now - (degree - 1) * before) / degree;
    before = now;
    now = next;
  }
  return now;
}

void integratePolynomials() {
  integrate<parabola>("parabola");
  integrate<smoothstep>("smoothstep");
  integrate<legendre>("legendre");
}
