#include "scanner/bitstream.h"

#include <algorithm>

namespace offlink {
namespace {

enum BuiltinId { kEndBlock, kEnterBlock, kDefineAbbreviation, kPlainRecord, kFirstAbbreviation };
constexpr uint64_t kBlockInfoBlock = 0;
constexpr uint64_t kSetBlockIdRecord = 1;
constexpr uint64_t kWindowSize = 16 * 1024;
constexpr size_t kKeptOperands = 16;
constexpr unsigned kMaxWidth = 32;
constexpr std::string_view kChar6 = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

} // namespace

void Bitstream::fail(const char *what) const {
  source_.fail(std::string("truncated or corrupt bitcode: ") + what, position_ / 8);
}

void Bitstream::advance(uint64_t bits) {
  if (bits > bits_left()) fail("it ends too early");
  position_ += bits;
}

void Bitstream::align() { advance(-position_ % 32); }

uint64_t Bitstream::fixed(unsigned width) {
  const uint64_t first_byte = position_ / 8;
  const unsigned shift = position_ % 8;
  const unsigned byte_count = (shift + width + 7) / 8;
  advance(width);
  if (first_byte < window_start_ || first_byte + byte_count > window_start_ + window_.size()) {
    window_ = source_.read_up_to(first_byte, kWindowSize);
    window_start_ = first_byte;
  }
  const uint64_t bits = Fields(window_).integer(first_byte - window_start_, byte_count);
  return bits >> shift & ((uint64_t{1} << width) - 1);
}

uint64_t Bitstream::variable(unsigned width) {
  const uint64_t more = uint64_t{1} << (width - 1);
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += width - 1) {
    const uint64_t chunk = fixed(width);
    value |= (chunk & (more - 1)) << shift;
    if (!(chunk & more)) return value;
  }
  fail("a number is too long");
}

uint64_t Bitstream::scalar(const Operand &operand) {
  switch (operand.encoding) {
  case Operand::Literal: return operand.value;
  case Operand::Fixed: return fixed(static_cast<unsigned>(operand.value));
  case Operand::Variable: return variable(static_cast<unsigned>(operand.value));
  case Operand::Char6: return static_cast<uint64_t>(kChar6[fixed(6)]);
  default: fail("an array or blob stands where a number belongs");
  }
}

uint64_t Bitstream::length() {
  const uint64_t count = variable(6);
  if (count > bits_left()) fail("a record is longer than the file");
  return count;
}

void Bitstream::add_value(uint64_t value) {
  // Literals take no room in the stream, so nothing else bounds their number.
  if (++values_read_ > source_.size() * 32) fail("it holds more values than bits");
  if (operands_.size() < kKeptOperands) operands_.push_back(value);
  if (keep_text) text_.push_back(static_cast<char>(value));
}

void Bitstream::define_abbreviation() {
  Abbreviation layout;
  for (uint64_t count = variable(5); count > 0; --count) {
    if (fixed(1)) {
      layout.push_back({Operand::Literal, variable(8)});
      continue;
    }
    const uint64_t code = fixed(3);
    if (code < Operand::Fixed || code > Operand::Blob) fail("unknown operand encoding");
    const auto encoding = static_cast<Operand::Encoding>(code);
    const bool has_width = encoding == Operand::Fixed || encoding == Operand::Variable;
    const uint64_t width = has_width ? variable(5) : 0;
    if (width > kMaxWidth || (encoding == Operand::Variable && width == 1)) fail("impossible operand width");
    layout.push_back({has_width && width == 0 ? Operand::Literal : encoding, width});
  }
  if (layout.empty()) fail("empty abbreviation");
  Scope &scope = scopes_.back();
  Abbreviations &home = scope.block_id == kBlockInfoBlock ? block_info_[described_block_] : scope.own;
  home.push_back(std::make_shared<const Abbreviation>(std::move(layout)));
}

const Bitstream::Abbreviation &Bitstream::abbreviation(uint64_t id) {
  const Scope &scope = scopes_.back();
  const uint64_t index = id - kFirstAbbreviation;
  if (index < scope.inherited) return *block_info_[scope.block_id][index];
  if (index - scope.inherited >= scope.own.size()) fail("undefined abbreviation");
  return *scope.own[index - scope.inherited];
}

uint64_t Bitstream::read_plain_record() {
  const uint64_t code = variable(6);
  for (uint64_t count = length(); count > 0; --count) add_value(variable(6));
  return code;
}

void Bitstream::read_array(const Operand &element) {
  uint64_t count = length();
  const bool can_jump = !keep_text && element.encoding == Operand::Fixed;
  for (; count > 0 && !(can_jump && operands_.size() == kKeptOperands); --count) add_value(scalar(element));
  advance(count * element.value);
}

uint64_t Bitstream::read_record(const Abbreviation &layout) {
  const uint64_t code = scalar(layout[0]);
  for (size_t index = 1; index < layout.size(); ++index) {
    if (layout[index].encoding == Operand::Array) {
      if (++index + 1 != layout.size()) fail("an array is not last in its record");
      read_array(layout[index]);
    } else if (layout[index].encoding == Operand::Blob) {
      const uint64_t size = length();
      align();
      blob_ = source_.slice(position_ / 8, size, "bitcode blob");
      advance(size * 8);
      align();
    } else {
      add_value(scalar(layout[index]));
    }
  }
  return code;
}

Bitstream::Item Bitstream::next() {
  uint64_t id;
  while ((id = fixed(scopes_.back().id_width)) == kDefineAbbreviation) define_abbreviation();

  if (id == kEndBlock) {
    if (scopes_.size() == 1) fail("a block ends that never began");
    align();
    if (position_ != scopes_.back().end) fail("a block has the wrong length");
    scopes_.pop_back();
    return {Item::End, 0};
  }
  if (id == kEnterBlock) {
    const uint64_t block_id = variable(8);
    const uint64_t id_width = variable(4);
    if (id_width < 2 || id_width > kMaxWidth) fail("impossible abbreviation width");
    align();
    const uint64_t bits = fixed(32) * 32;
    if (bits > bits_left()) fail("a block is longer than the file");
    pending_ = {block_id, static_cast<unsigned>(id_width), position_ + bits, 0, {}};
    return {Item::Block, block_id};
  }

  operands_.clear();
  text_.clear();
  blob_.reset();
  const uint64_t code = id == kPlainRecord ? read_plain_record() : read_record(abbreviation(id));
  if (scopes_.back().block_id == kBlockInfoBlock && code == kSetBlockIdRecord && !operands_.empty())
    described_block_ = operands_[0];
  return {Item::Record, code};
}

void Bitstream::enter() {
  pending_.inherited = block_info_[pending_.block_id].size();
  scopes_.push_back(pending_);
}

void Bitstream::skip() { position_ = pending_.end; }

} // namespace offlink
