#pragma once

#pragma omp declare target
double conductivity(int cell);
#pragma omp end declare target

/** Moves heat between the neighbouring cells of a ring, for one step of time. */
void diffuse(const double *before, double *after, int count);

double total(const double *cells, int count);
