#pragma once

#include <cstdio>

// Each rule makes a kernel of its own for each integrand, over [0, 1].

constexpr int kSteps = 1000;
constexpr double kWidth = 1.0 / kSteps;

template <double F(double)> double midpoint() {
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int step = 0; step < kSteps; step++) sum += F((step + 0.5) * kWidth);
  return sum * kWidth;
}

template <double F(double)> double simpson() {
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int step = 0; step < kSteps; step++)
    sum += F(step * kWidth) + 4 * F((step + 0.5) * kWidth) + F((step + 1) * kWidth);
  return sum * kWidth / 6;
}

template <double F(double)> void integrate(const char *name) {
  std::printf("%-10s midpoint %.8f  Simpson %.8f\n", name, midpoint<F>(), simpson<F>());
}

void integratePolynomials();
void integrateSeries();
void integrateRoots();
