#pragma once

#include <algorithm>
#include <cstdint>
#include <sched.h>
#include <sys/resource.h>
#include <vector>

namespace offlink {

// What this process may use of the machine, where more is always better. A daemon inherits these
// from the client that starts it and cannot raise them, so it makes way for a client with more.
inline std::vector<uint32_t> allowances() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  sched_getaffinity(0, sizeof cores, &cores);
  std::vector<uint32_t> values{static_cast<uint32_t>(20 - getpriority(PRIO_PROCESS, 0)), sched_getscheduler(0) != SCHED_IDLE,
                               static_cast<uint32_t>(CPU_COUNT(&cores))};
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_STACK, RLIMIT_CPU, RLIMIT_NOFILE}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    // Node raises its own limit on descriptors as far as it may. Bytes are counted in KiB, so that they fit.
    const rlim_t value = resource == RLIMIT_NOFILE ? limit.rlim_max : resource == RLIMIT_CPU ? limit.rlim_cur : limit.rlim_cur >> 10;
    values.push_back(static_cast<uint32_t>(std::min<rlim_t>(value, UINT32_MAX)));
  }
  return values;
}

} // namespace offlink
