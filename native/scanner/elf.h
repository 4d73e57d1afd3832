#pragma once

#include "scanner/source.h"
#include "scanner/symbols.h"

#include <vector>

namespace offlink {

struct ElfSection {
  uint32_t name_offset, type;
  uint64_t flags, offset, size;
  uint32_t link, info;
  uint64_t alignment, entry_size;
};

// The header and section table of an ELF file of either class and byte order.
class Elf {
public:
  explicit Elf(const Source &source);

  bool is_64_bit, is_little_endian;
  uint8_t os_abi, abi_version;
  uint16_t type, machine;
  uint32_t flags;
  std::vector<ElfSection> sections;

  std::string_view name_of(const ElfSection &section) const;
  // Empty for a section that takes no room in the file.
  Source contents_of(const ElfSection &section) const;
  // The global and weak symbols; the dynamic ones, for a shared object.
  Symbols symbols() const;

private:
  std::string_view string_at(std::string_view table, uint64_t offset) const;

  Source source_;
  std::string section_names_;
};

} // namespace offlink
