#pragma once

#include "scanner/source.h"

#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace offlink {

// A cursor over LLVM's bitstream container: nested blocks of records, packed bit by bit under
// abbreviations that the stream defines as it goes. It knows no block's meaning but BLOCKINFO's.
class Bitstream {
public:
  struct Item {
    enum Kind { End, Block, Record } kind;
    // A block's ID or a record's code.
    uint64_t id;
  };

  // `source` begins with the four bytes of the magic number.
  explicit Bitstream(const Source &source) : source_(source), position_(32) {}

  // After a block, call `enter` or `skip`. After a record, `operands`, `text` and `blob` are set.
  Item next();
  void enter();
  void skip();

  uint64_t byte_position() const { return position_ / 8; }

  // The first few values of the record, which is all that the scanner needs as numbers.
  const std::vector<uint64_t> &operands() const { return operands_; }
  // Every value of the record, cut to a byte. Only gathered while `keep_text` is set.
  std::string take_text() { return std::move(text_); }
  bool keep_text = true;
  const std::optional<Source> &blob() const { return blob_; }

private:
  struct Operand {
    enum Encoding { Literal = 0, Fixed = 1, Variable = 2, Array = 3, Char6 = 4, Blob = 5 } encoding;
    uint64_t value;
  };
  using Abbreviation = std::vector<Operand>;
  using Abbreviations = std::vector<std::shared_ptr<const Abbreviation>>;
  struct Scope {
    uint64_t block_id;
    unsigned id_width;
    uint64_t end;
    // Those of BLOCKINFO's that existed on entry come first, then the block's own.
    size_t inherited;
    Abbreviations own;
  };

  [[noreturn]] void fail(const char *what) const;
  uint64_t bits_left() const { return source_.size() * 8 - position_; }
  void advance(uint64_t bits);
  void align();
  uint64_t fixed(unsigned width);
  uint64_t variable(unsigned width);
  uint64_t scalar(const Operand &operand);
  uint64_t length();
  void add_value(uint64_t value);
  void define_abbreviation();
  const Abbreviation &abbreviation(uint64_t id);
  uint64_t read_plain_record();
  uint64_t read_record(const Abbreviation &layout);
  void read_array(const Operand &element);

  Source source_;
  uint64_t position_;
  std::string window_;
  uint64_t window_start_ = 0;

  std::vector<Scope> scopes_{{UINT64_MAX, 2, 0, 0, {}}};
  Scope pending_{};
  std::map<uint64_t, Abbreviations> block_info_;
  uint64_t described_block_ = 0;
  uint64_t values_read_ = 0;

  std::vector<uint64_t> operands_;
  std::string text_;
  std::optional<Source> blob_;
};

} // namespace offlink
