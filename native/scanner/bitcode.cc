#include "scanner/bitcode.h"

#include "scanner/bitstream.h"

#include <algorithm>
#include <array>
#include <set>

namespace offlink {
namespace {

constexpr std::string_view kMagic = "BC\xC0\xDE";
constexpr std::string_view kWrapperMagic = "\xDE\xC0\x17\x0B";

enum BlockId { kBlockInfo = 0, kModule = 8, kAttributes = 10, kConstants = 11, kIdentification = 13, kStrings = 23, kSymbols = 25 };
enum ModuleCode { kTriple = 2, kSectionName = 5, kVariable = 7, kFunction = 8, kAlias = 14, kIfunc = 15 };
constexpr uint64_t kProducerCode = 1;
constexpr uint64_t kSetTypeCode = 1;
constexpr uint64_t kByteArrayCode = 8;
constexpr size_t kInitialiserOperand = 4;
constexpr size_t kSectionOperand = 7;

Source unwrap(const Source &source) {
  const std::string head = source.read_up_to(0, 16);
  const bool is_wrapped = head.size() == 16 && head.starts_with(kWrapperMagic);
  const Source stream = is_wrapped ? source.slice(Fields(head).u32(8), Fields(head).u32(12), "bitcode") : source;
  if (stream.read_up_to(0, 4) != kMagic) stream.fail("not bitcode", 0);
  return stream;
}

// Calls `on_block` for each top-level block, which it must read or skip. Returns the stream's size.
uint64_t for_each_top_block(const Source &source, Bitstream &stream, auto on_block) {
  // As in LLVM's reader, a tail too short for a block is padding.
  while (stream.byte_position() + 8 < source.size()) {
    const std::string ahead = source.read_up_to(stream.byte_position(), 4);
    if (ahead == kMagic || ahead == std::string(4, '\0')) return stream.byte_position();
    const Bitstream::Item item = stream.next();
    if (item.kind != Bitstream::Item::Block) source.fail("corrupt bitcode: a record outside any block", stream.byte_position());
    on_block(item.id);
  }
  return source.size();
}

// Reads the block that `stream` has just announced.
void walk_block(Bitstream &stream, auto on_record, auto on_block) {
  stream.enter();
  for (Bitstream::Item item = stream.next(); item.kind != Bitstream::Item::End; item = stream.next()) {
    if (item.kind == Bitstream::Item::Record) on_record(item.id);
    else on_block(item.id);
  }
}

void walk_records(Bitstream &stream, auto on_record) {
  walk_block(stream, on_record, [&](uint64_t) { stream.skip(); });
}

void read_module(Bitstream &stream, std::string_view embedded_section, Bitcode &result) {
  // Values are numbered in record order: first the globals, then the constants.
  uint64_t next_value = 0;
  uint64_t section_count = 0, wanted_section = UINT64_MAX;
  std::set<uint64_t> wanted_values;

  const auto on_record = [&](uint64_t code) {
    if (code == kTriple) result.triple = stream.take_text();
    if (code == kSectionName) {
      ++section_count;
      if (result.section_names.emplace_back(stream.take_text()) == embedded_section) wanted_section = section_count;
    }
    const std::vector<uint64_t> &operands = stream.operands();
    if (code == kVariable && operands.size() > kSectionOperand && operands[kSectionOperand] == wanted_section)
      wanted_values.insert(operands[kInitialiserOperand] - 1);
    if (code == kVariable || code == kFunction || code == kAlias || code == kIfunc) ++next_value;
  };
  const auto on_constant = [&](uint64_t code) {
    if (code == kSetTypeCode) return;
    if (stream.keep_text && code == kByteArrayCode) result.embedded.push_back(stream.take_text());
    stream.keep_text = wanted_values.contains(++next_value);
  };
  const auto on_block = [&](uint64_t id) {
    if (id == kBlockInfo) {
      walk_records(stream, [](uint64_t) {});
    } else if (id == kConstants && !wanted_values.empty()) {
      stream.keep_text = wanted_values.contains(next_value);
      walk_records(stream, on_constant);
      stream.keep_text = true;
    } else {
      stream.skip();
    }
  };
  walk_block(stream, on_record, on_block);
}

// The layout of llvm::irsymtab::storage, whose strings are ranges of the string table.
std::optional<Symbols> parse_symbol_table(const Source &table, const Source &strings) {
  constexpr uint64_t kStride = 24;
  enum Bit : uint32_t { kVisibility = 3, kUndefined = 1 << 3, kWeak = 1 << 4, kCommon = 1 << 5, kGlobal = 1 << 10, kFormatSpecific = 1 << 11 };
  constexpr uint32_t kHiddenVisibility = 1;

  const std::string header_bytes = table.read(0, 36, "bitcode symbol table");
  const Fields header(header_bytes);
  if (header.u32(0) != 3 && header.u32(0) != 4) return std::nullopt;
  const std::string records = table.table(header.u32(28), header.u32(32), kStride, "bitcode symbols").read_all();
  const Fields fields(records);
  const std::string names = strings.read_all();

  Symbols result;
  CopyBudget budget(strings);
  for (uint64_t at = 0; at < records.size(); at += kStride) {
    const uint32_t flags = fields.u32(at + 20);
    if (!(flags & kGlobal) || (flags & kFormatSpecific)) continue;
    strings.slice(fields.u32(at), fields.u32(at + 4), "symbol name");
    unsigned bits = 0;
    if (flags & kUndefined) bits |= Symbols::Undefined;
    if (flags & kWeak) bits |= Symbols::Weak;
    if (flags & kCommon) bits |= Symbols::Common;
    if ((flags & kVisibility) == kHiddenVisibility) bits |= Symbols::Hidden;
    result.add(budget.spend(std::string_view(names).substr(fields.u32(at), fields.u32(at + 4))), bits);
  }
  return result;
}

} // namespace

Bitcode read_bitcode(const Source &source, std::string_view embedded_section) {
  const Source bytes = unwrap(source);
  Bitstream stream(bytes);
  Bitcode result;
  bool has_module = false;
  const uint64_t size = for_each_top_block(bytes, stream, [&](uint64_t id) {
    has_module |= id == kModule;
    if (id == kModule) read_module(stream, embedded_section, result);
    else if (id != kIdentification) stream.skip();
    else walk_records(stream, [&](uint64_t code) { if (code == kProducerCode) result.producer = stream.take_text(); });
  });
  if (!has_module) bytes.fail("truncated or corrupt bitcode: it has no module", 0);
  result.size = bytes.start() == source.start() ? size : source.size();
  return result;
}

BitcodeFunctions read_bitcode_functions(const Source &source) {
  enum FunctionOperand { kNameOffset, kNameSize, kType, kConvention, kIsDeclaration };
  const Source bytes = unwrap(source);
  Bitstream stream(bytes);
  BitcodeFunctions result;
  std::vector<std::array<uint64_t, 3>> records;
  std::optional<Source> strings;

  const auto on_record = [&](uint64_t code) {
    const std::vector<uint64_t> &values = stream.operands();
    if (code == kFunction && values.size() > kIsDeclaration && values[kConvention] != 0 && !values[kIsDeclaration])
      records.push_back({values[kNameOffset], values[kNameSize], values[kConvention]});
  };
  const auto on_block = [&](uint64_t id) {
    if (id == kBlockInfo) walk_records(stream, [](uint64_t) {});
    else if (id == kAttributes) walk_records(stream, [&](uint64_t) { result.attributes += stream.take_text(); });
    else stream.skip();
  };
  for_each_top_block(bytes, stream, [&](uint64_t id) {
    if (id == kModule) walk_block(stream, on_record, on_block);
    else if (id == kStrings) walk_records(stream, [&](uint64_t) { strings = stream.blob(); });
    else stream.skip();
  });
  if (!strings) return result;
  CopyBudget budget(bytes);
  for (const auto &[offset, size, convention] : records)
    result.functions.push_back({std::string(budget.spend(strings->read(offset, size, "function name"))), convention});
  return result;
}

std::optional<Symbols> read_bitcode_symbols(const Source &source) {
  const Source bytes = unwrap(source);
  Bitstream stream(bytes);
  std::optional<Source> table, strings;
  for_each_top_block(bytes, stream, [&](uint64_t id) {
    if (id != kSymbols && id != kStrings) return stream.skip();
    walk_records(stream, [&](uint64_t) { (id == kSymbols ? table : strings) = stream.blob(); });
  });
  if (!table || !strings) return std::nullopt;
  return parse_symbol_table(*table, *strings);
}

} // namespace offlink
