#include "heat.h"

// Only kernels call this, from another member of the same archive.
double conductivity(int cell) { return cell % 2 == 0 ? 0.25 : 0.125; }
