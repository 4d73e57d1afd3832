#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace offlink {

// The input is not what its format promises. `offset` counts from the start of the file.
class FormatError : public std::runtime_error {
public:
  FormatError(const std::string &what, uint64_t offset)
      : std::runtime_error(what + " at offset " + std::to_string(offset)) {}
};

// A window on a file or on memory, through which every parser reads. Files are read with pread
// and never mapped: a mapping raises SIGBUS when another process truncates the file.
class Source {
public:
  Source(int fd, uint64_t start, uint64_t size) : fd_(fd), start_(start), size_(size) {}
  explicit Source(std::span<const char> memory) : memory_(memory), size_(memory.size()) {}

  uint64_t size() const { return size_; }
  // Where this window begins in the file or the memory that it looks at.
  uint64_t start() const { return start_; }

  // `what` names the range in the error, should it not fit.
  Source slice(uint64_t offset, uint64_t size, std::string_view what) const;
  // A slice of `count` records of `stride` bytes, safe against overflow.
  Source table(uint64_t offset, uint64_t count, uint64_t stride, std::string_view what) const;
  std::string read(uint64_t offset, uint64_t size, std::string_view what) const;
  std::string read_all() const { return read(0, size_, "data"); }
  // As many of `size` bytes as there are.
  std::string read_up_to(uint64_t offset, uint64_t size) const;

  [[noreturn]] void fail(const std::string &what, uint64_t offset) const;

private:
  int fd_ = -1;
  std::span<const char> memory_;
  uint64_t start_ = 0;
  uint64_t size_;
};

// Fixed-width integers and strings in bytes that have been read already.
class Fields {
public:
  explicit Fields(std::string_view bytes, bool little_endian = true)
      : bytes_(bytes), little_endian_(little_endian) {}

  uint64_t integer(uint64_t offset, unsigned width) const {
    uint64_t value = 0;
    for (unsigned i = 0; i < width; ++i) {
      const auto byte = static_cast<uint8_t>(bytes_.at(offset + i));
      value |= uint64_t{byte} << 8 * (little_endian_ ? i : width - 1 - i);
    }
    return value;
  }
  uint8_t u8(uint64_t offset) const { return static_cast<uint8_t>(integer(offset, 1)); }
  uint16_t u16(uint64_t offset) const { return static_cast<uint16_t>(integer(offset, 2)); }
  uint32_t u32(uint64_t offset) const { return static_cast<uint32_t>(integer(offset, 4)); }
  uint64_t u64(uint64_t offset) const { return integer(offset, 8); }

private:
  std::string_view bytes_;
  bool little_endian_;
};

// Records may point at the same long string again and again. This caps what a parser copies at
// a multiple of its input's size, so that memory grows no faster than the file.
class CopyBudget {
public:
  explicit CopyBudget(const Source &source) : source_(source), left_(16 * source.size() + 4096) {}

  std::string_view spend(std::string_view text) {
    if (text.size() > left_) source_.fail("names overlap beyond all reason", 0);
    left_ -= text.size();
    return text;
  }

private:
  Source source_;
  uint64_t left_;
};

} // namespace offlink
