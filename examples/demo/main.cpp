// Integrates nine functions by two rules, in eighteen kernels. `npm run demo` builds, edits and relinks it.

#include "quadrature.h"

int main() {
  std::puts("Integrals over [0, 1]");
  integratePolynomials();
  integrateSeries();
  integrateRoots();
}
