#include "scanner/archive.h"

#include <charconv>

namespace offlink {
namespace {

constexpr uint64_t kMagicSize = 8;
constexpr uint64_t kHeaderSize = 60;

std::string_view trim_end(std::string_view text, char padding) {
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

uint64_t parse_decimal(std::string_view text, const Source &source, uint64_t at) {
  uint64_t value = 0;
  if (std::from_chars(text.begin(), text.end(), value).ec != std::errc())
    source.fail("corrupt archive member header", at);
  return value;
}

std::string_view long_name(std::string_view names, uint64_t offset, const Source &source, uint64_t at) {
  const size_t end = names.find_first_of(std::string_view("\n\0", 2), offset);
  if (end == std::string_view::npos) source.fail("an archive member's name is missing", at);
  return trim_end(names.substr(offset, end - offset), '/');
}

} // namespace

Archive read_archive(const Source &source) {
  const std::string magic = source.read(0, kMagicSize, "archive header");
  Archive archive{.is_thin = magic == "!<thin>\n", .members = {}};
  if (!archive.is_thin && magic != "!<arch>\n") source.fail("not an archive", 0);

  std::string long_names;
  CopyBudget budget(source);
  for (uint64_t at = kMagicSize; at < source.size();) {
    const std::string bytes = source.read(at, kHeaderSize, "archive member header");
    const std::string_view header = bytes;
    if (!header.ends_with("`\n")) source.fail("corrupt archive member header", at);
    const std::string_view label = trim_end(header.substr(0, 16), ' ');
    const uint64_t size = parse_decimal(header.substr(48, 10), source, at);
    const bool is_long_name = label.size() > 1 && label[0] == '/' && label[1] >= '0' && label[1] <= '9';
    const bool is_table = label.starts_with('/') && !is_long_name;
    const uint64_t stored_size = archive.is_thin && !is_table ? 0 : size;
    const Source body = source.slice(at + kHeaderSize, stored_size, "archive member");

    ArchiveMember member{std::string(trim_end(label, '/')), body.start(), stored_size};
    if (label == "//") {
      long_names = body.read_all();
    } else if (is_long_name) {
      const uint64_t offset = parse_decimal(label.substr(1), source, at);
      member.name = budget.spend(long_name(long_names, offset, source, at));
    } else if (label.starts_with("#1/")) {
      const uint64_t length = parse_decimal(label.substr(3), source, at);
      member.name = trim_end(body.read(0, length, "archive member name"), '\0');
      member.offset += length;
      member.size -= length;
    }
    if (!is_table && !member.name.starts_with("__.SYMDEF")) archive.members.push_back(std::move(member));
    at += kHeaderSize + stored_size + stored_size % 2;
  }
  return archive;
}

} // namespace offlink
