// Slurm listens on every address, or else on the one that the host's name has. This makes that one loopback.
#include <stdio.h>

int gethostname(char *name, size_t size) {
  snprintf(name, size, "localhost");
  return 0;
}
