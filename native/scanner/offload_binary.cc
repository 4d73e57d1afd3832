#include "scanner/offload_binary.h"

namespace offlink {
namespace {

constexpr std::string_view kMagic = "\x10\xFF\x10\xAD";
constexpr uint64_t kHeaderSize = 32;
constexpr uint64_t kEntrySize = 40;
constexpr uint64_t kChunkSize = 256;
constexpr uint64_t kMaxStringsPerEntry = 1024;

std::string read_c_string(const Source &binary, uint64_t offset) {
  std::string text;
  for (;;) {
    const std::string chunk = binary.read_up_to(offset + text.size(), kChunkSize);
    if (chunk.empty()) binary.fail("a string lies outside its offload binary", offset);
    const size_t end = chunk.find('\0');
    text.append(chunk, 0, end);
    if (end != std::string::npos) return text;
  }
}

OffloadEntry read_entry(const Source &binary, uint32_t version, const Source &record, CopyBudget &budget) {
  const std::string bytes = record.read_all();
  const Fields fields(bytes);
  const Source image = binary.slice(fields.u64(24), fields.u64(32), "device image");
  OffloadEntry entry{version, fields.u16(0), fields.u16(2), fields.u32(4), {}, image.start(), image.size()};

  const uint64_t stride = version == 1 ? 16 : 24;
  if (fields.u64(16) > kMaxStringsPerEntry) record.fail("too many strings in an offload binary", 16);
  const std::string table = binary.table(fields.u64(8), fields.u64(16), stride, "string table").read_all();
  const Fields pairs(budget.spend(table));
  for (uint64_t at = 0; at < table.size(); at += stride) {
    const std::string key = read_c_string(binary, pairs.u64(at));
    const std::string value = version == 1 ? read_c_string(binary, pairs.u64(at + 8))
                                           : binary.read(pairs.u64(at + 8), pairs.u64(at + 16), "string");
    entry.strings.emplace_back(budget.spend(key), budget.spend(value));
  }
  return entry;
}

uint64_t skip_zeros(const Source &source, uint64_t at) {
  while (at < source.size()) {
    const std::string chunk = source.read_up_to(at, kChunkSize);
    const size_t first = chunk.find_first_not_of('\0');
    if (first != std::string::npos) return at + first;
    at += chunk.size();
  }
  return at;
}

} // namespace

std::vector<OffloadEntry> read_offload_binaries(const Source &source) {
  std::vector<OffloadEntry> entries;
  CopyBudget budget(source);
  for (uint64_t at = 0; at < source.size();) {
    const std::string bytes = source.read(at, kHeaderSize, "offload binary header");
    if (!bytes.starts_with(kMagic)) source.fail("corrupt offload binary: wrong magic number", at);
    const Fields header(bytes);
    const uint32_t version = header.u32(4);
    if (version != 1 && version != 2)
      source.fail("offload binary of unknown version " + std::to_string(version), at);
    if (header.u64(8) < kHeaderSize) source.fail("corrupt offload binary: impossible size", at);

    const Source binary = source.slice(at, header.u64(8), "offload binary");
    const uint64_t count = version == 1 ? 1 : header.u64(24);
    const Source table = binary.table(header.u64(16), count, kEntrySize, "entry table");
    for (uint64_t index = 0; index < count; ++index)
      entries.push_back(read_entry(binary, version, table.slice(index * kEntrySize, kEntrySize, "entry"), budget));
    at = skip_zeros(source, at + binary.size());
  }
  return entries;
}

} // namespace offlink
