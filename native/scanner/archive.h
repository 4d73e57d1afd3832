#pragma once

#include "scanner/source.h"

#include <vector>

namespace offlink {

struct ArchiveMember {
  // In a thin archive this is a path, relative to the archive's folder.
  std::string name;
  // In a thin archive the bytes are in another file, and these two mean nothing.
  uint64_t offset, size;
};

struct Archive {
  bool is_thin;
  std::vector<ArchiveMember> members;
};

// Reads the member headers of a GNU, BSD or thin archive, leaving out the symbol index.
Archive read_archive(const Source &source);

} // namespace offlink
