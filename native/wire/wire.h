#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Frames as docs/protocol.md defines them: a little-endian u32 length, then one msgpack map. This
// is the part of msgpack that our native programs need, with no nesting beyond a list.
namespace offlink::wire {

class Writer {
public:
  Writer();
  Writer &text(std::string_view key, std::string_view value);
  Writer &bytes(std::string_view key, std::string_view value);
  Writer &byte_strings(std::string_view key, const std::vector<std::string> &values);
  Writer &number(std::string_view key, uint32_t value);
  Writer &numbers(std::string_view key, const std::vector<uint32_t> &values);
  Writer &flag(std::string_view key, bool value);
  // False if the peer has gone.
  bool send(int socket);

private:
  void put(uint8_t tag, uint64_t value);
  void put_key(std::string_view key);

  std::string frame_;
  uint8_t field_count_ = 0;
};

// Asking for a field that is not there throws std::runtime_error, as does a malformed frame.
class Message {
public:
  // Nothing if the peer has gone, or the socket's time limit has passed.
  static std::optional<Message> receive(int socket);

  const std::string &string(std::string_view key) const { return field(key).string; }
  const std::vector<std::string> &strings(std::string_view key) const { return field(key).strings; }
  uint32_t number(std::string_view key) const { return field(key).number; }
  bool flag(std::string_view key) const { return number(key) != 0; }

private:
  struct Field {
    std::string key, string;
    std::vector<std::string> strings;
    uint32_t number = 0;
  };
  const Field &field(std::string_view key) const;

  std::vector<Field> fields_;
};

} // namespace offlink::wire
