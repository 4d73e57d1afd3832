#include "scanner/elf.h"

#include <algorithm>
#include <elf.h>

namespace offlink {
namespace {

ElfSection parse_section(const Fields &fields, uint64_t at, unsigned word) {
  return {.name_offset = fields.u32(at),
          .type = fields.u32(at + 4),
          .flags = fields.integer(at + 8, word),
          .offset = fields.integer(at + 8 + 2 * word, word),
          .size = fields.integer(at + 8 + 3 * word, word),
          .link = fields.u32(at + 8 + 4 * word),
          .info = fields.u32(at + 12 + 4 * word),
          .alignment = fields.integer(at + 16 + 4 * word, word),
          .entry_size = fields.integer(at + 16 + 5 * word, word)};
}

// Relocatable cubins have section types of their own for uninitialised global, local and shared memory.
bool takes_no_room(const ElfSection &section, uint16_t machine) {
  constexpr uint32_t kCudaMemoryTypes[] = {SHT_LOPROC + 0x7, SHT_LOPROC + 0x9, SHT_LOPROC + 0xa, SHT_LOPROC + 0x15};
  return section.type == SHT_NOBITS || section.type == SHT_NULL ||
         (machine == EM_CUDA && std::ranges::count(kCudaMemoryTypes, section.type) > 0);
}

} // namespace

Elf::Elf(const Source &source) : source_(source) {
  const std::string ident = source.read(0, EI_NIDENT, "ELF header");
  if (!ident.starts_with(ELFMAG)) source.fail("not an ELF file", 0);
  is_64_bit = ident[EI_CLASS] == ELFCLASS64;
  is_little_endian = ident[EI_DATA] == ELFDATA2LSB;
  if (!is_64_bit && ident[EI_CLASS] != ELFCLASS32) source.fail("unknown ELF class", EI_CLASS);
  if (!is_little_endian && ident[EI_DATA] != ELFDATA2MSB) source.fail("unknown byte order", EI_DATA);

  const unsigned word = is_64_bit ? 8 : 4;
  const std::string header_bytes = source.read(0, 40 + 3 * word, "ELF header");
  const Fields header(header_bytes, is_little_endian);
  os_abi = header.u8(EI_OSABI);
  abi_version = header.u8(EI_ABIVERSION);
  type = header.u16(16);
  machine = header.u16(18);
  flags = header.u32(24 + 3 * word);
  const uint64_t table_offset = header.integer(24 + 2 * word, word);
  if (table_offset == 0) return;
  const uint64_t stride = 16 + 6 * word;
  if (header.u16(34 + 3 * word) != stride) source.fail("wrong section header size", 34 + 3 * word);

  // Counts that do not fit the header's 16 bits stand in section 0.
  uint64_t count = header.u16(36 + 3 * word);
  uint64_t names_index = header.u16(38 + 3 * word);
  if (count == 0 || names_index == SHN_XINDEX) {
    const std::string bytes = source.read(table_offset, stride, "section table");
    const ElfSection first = parse_section(Fields(bytes, is_little_endian), 0, word);
    if (count == 0) count = first.size;
    if (names_index == SHN_XINDEX) names_index = first.link;
  }

  const std::string table = source.table(table_offset, count, stride, "section table").read_all();
  sections.reserve(count);
  for (uint64_t index = 0; index < count; ++index)
    sections.push_back(parse_section(Fields(table, is_little_endian), index * stride, word));
  if (names_index == SHN_UNDEF) return;
  if (names_index >= count) source.fail("no section holds the section names", 38 + 3 * word);
  section_names_ = contents_of(sections[names_index]).read_all();
}

std::string_view Elf::string_at(std::string_view table, uint64_t offset) const {
  if (offset == 0) return {};
  const size_t end = table.find('\0', offset);
  if (end == std::string_view::npos) source_.fail("a name lies outside its string table", 0);
  return table.substr(offset, end - offset);
}

std::string_view Elf::name_of(const ElfSection &section) const {
  return section_names_.empty() ? "" : string_at(section_names_, section.name_offset);
}

Source Elf::contents_of(const ElfSection &section) const {
  if (takes_no_room(section, machine)) return source_.slice(0, 0, "section");
  return source_.slice(section.offset, section.size, "section");
}

Symbols Elf::symbols() const {
  const uint32_t wanted = type == ET_DYN ? SHT_DYNSYM : SHT_SYMTAB;
  const auto section = std::ranges::find(sections, wanted, &ElfSection::type);
  if (section == sections.end()) return {};
  if (section->link >= sections.size()) source_.fail("symbols without names", section->offset);
  const std::string table = contents_of(*section).read_all();
  const std::string names = contents_of(sections[section->link]).read_all();
  const Fields fields(table, is_little_endian);
  const uint64_t stride = is_64_bit ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);

  Symbols result;
  CopyBudget budget(source_);
  for (uint64_t at = 0; at + stride <= table.size(); at += stride) {
    const uint64_t info = at + (is_64_bit ? 4 : 12);
    const unsigned binding = ELF64_ST_BIND(fields.u8(info));
    if (binding == STB_LOCAL) continue;
    const unsigned visibility = ELF64_ST_VISIBILITY(fields.u8(info + 1));
    const uint16_t home = fields.u16(info + 2);
    unsigned bits = 0;
    if (home == SHN_UNDEF) bits |= Symbols::Undefined;
    if (home == SHN_COMMON) bits |= Symbols::Common;
    if (binding != STB_GLOBAL) bits |= Symbols::Weak;
    if (visibility == STV_HIDDEN || visibility == STV_INTERNAL) bits |= Symbols::Hidden;
    result.add(budget.spend(string_at(names, fields.u32(at))), bits);
  }
  return result;
}

} // namespace offlink
