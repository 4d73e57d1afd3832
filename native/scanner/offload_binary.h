#pragma once

#include "scanner/source.h"

#include <utility>
#include <vector>

namespace offlink {

struct OffloadEntry {
  uint32_t version;
  uint16_t image_kind, offload_kind;
  uint32_t flags;
  std::vector<std::pair<std::string, std::string>> strings;
  // Of the image, counted from the start of the file.
  uint64_t offset, size;
};

// Lists the entries of OffloadBinaries (versions 1 and 2) that stand end to end, as `ld -r`
// leaves them. No image is read.
std::vector<OffloadEntry> read_offload_binaries(const Source &source);

} // namespace offlink
