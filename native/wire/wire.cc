#include "wire/wire.h"

#include <cerrno>
#include <stdexcept>
#include <sys/socket.h>

namespace offlink::wire {
namespace {

constexpr size_t kPrefixSize = 4;

enum Tag : uint8_t {
  kFixMap = 0x80, kFixArray = 0x90, kFixString = 0xa0, kNil = 0xc0, kFalse = 0xc2, kTrue = 0xc3,
  kBinary8 = 0xc4, kBinary16, kBinary32, kUnsigned8 = 0xcc, kUnsigned16, kUnsigned32,
  kString8 = 0xd9, kString16, kString32, kArray16, kArray32, kMap16,
};

[[noreturn]] void malformed() { throw std::runtime_error("malformed message"); }

class Decoder {
public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  uint8_t peek() const { return rest_.empty() ? uint8_t{kNil} : static_cast<uint8_t>(rest_[0]); }
  bool is_at_array() const { return (peek() & 0xf0) == kFixArray || peek() == kArray16 || peek() == kArray32; }
  bool is_at_string() const {
    return (peek() & 0xe0) == kFixString || (peek() >= kBinary8 && peek() <= kBinary32) ||
           (peek() >= kString8 && peek() <= kString32);
  }

  // The value of a number or flag, or the length of anything else.
  uint32_t head() {
    const auto tag = static_cast<uint8_t>(take(1)[0]);
    if (tag < kFixMap) return tag;
    if (tag < kFixString) return tag & 0x0f;
    if (tag < kNil) return tag & 0x1f;
    switch (tag) {
    case kNil: case kFalse: return 0;
    case kTrue: return 1;
    case kBinary8: case kUnsigned8: case kString8: return big_endian(1);
    case kBinary16: case kUnsigned16: case kString16: case kArray16: case kMap16: return big_endian(2);
    case kBinary32: case kUnsigned32: case kString32: case kArray32: return big_endian(4);
    default: malformed();
    }
  }

  std::string string() {
    if (!is_at_string()) malformed();
    return std::string(take(head()));
  }

private:
  std::string_view take(size_t size) {
    if (size > rest_.size()) malformed();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  uint32_t big_endian(size_t size) {
    uint32_t value = 0;
    for (const char byte : take(size)) value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  }

  std::string_view rest_;
};

std::optional<std::string> receive_exactly(int socket, size_t size) {
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    const ssize_t count = recv(socket, &bytes[done], size - done, 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return std::nullopt;
    done += static_cast<size_t>(count);
  }
  return bytes;
}

} // namespace

// The length and the map's header are filled in on sending.
Writer::Writer() : frame_(kPrefixSize + 1, '\0') {}

void Writer::put(uint8_t tag, uint64_t value) {
  if (value > UINT32_MAX) throw std::runtime_error("message too large");
  frame_.push_back(static_cast<char>(tag));
  for (int shift = 24; shift >= 0; shift -= 8) frame_.push_back(static_cast<char>(value >> shift));
}

void Writer::put_key(std::string_view key) {
  if (++field_count_ > 15) throw std::logic_error("too many fields for a short map");
  put(kString32, key.size());
  frame_.append(key);
}

Writer &Writer::text(std::string_view key, std::string_view value) {
  put_key(key);
  put(kString32, value.size());
  frame_.append(value);
  return *this;
}

Writer &Writer::bytes(std::string_view key, std::string_view value) {
  put_key(key);
  put(kBinary32, value.size());
  frame_.append(value);
  return *this;
}

Writer &Writer::byte_strings(std::string_view key, const std::vector<std::string> &values) {
  put_key(key);
  put(kArray32, values.size());
  for (const std::string &value : values) {
    put(kBinary32, value.size());
    frame_.append(value);
  }
  return *this;
}

Writer &Writer::number(std::string_view key, uint32_t value) {
  put_key(key);
  put(kUnsigned32, value);
  return *this;
}

Writer &Writer::numbers(std::string_view key, const std::vector<uint32_t> &values) {
  put_key(key);
  put(kArray32, values.size());
  for (const uint32_t value : values) put(kUnsigned32, value);
  return *this;
}

Writer &Writer::flag(std::string_view key, bool value) {
  put_key(key);
  frame_.push_back(static_cast<char>(value ? kTrue : kFalse));
  return *this;
}

bool Writer::send(int socket) {
  const uint64_t size = frame_.size() - kPrefixSize;
  if (size > UINT32_MAX) throw std::runtime_error("message too large");
  for (size_t index = 0; index < kPrefixSize; ++index) frame_[index] = static_cast<char>(size >> 8 * index);
  frame_[kPrefixSize] = static_cast<char>(kFixMap | field_count_);
  for (std::string_view rest = frame_; !rest.empty();) {
    const ssize_t count = ::send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return false;
    rest.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

std::optional<Message> Message::receive(int socket) {
  const auto prefix = receive_exactly(socket, kPrefixSize);
  if (!prefix) return std::nullopt;
  size_t size = 0;
  for (size_t index = 0; index < kPrefixSize; ++index) size |= size_t{static_cast<uint8_t>((*prefix)[index])} << 8 * index;
  const auto body = receive_exactly(socket, size);
  if (!body) return std::nullopt;

  Decoder decoder(*body);
  Message message;
  for (uint32_t count = decoder.head(); count > 0; --count) {
    Field &field = message.fields_.emplace_back();
    field.key = decoder.string();
    if (decoder.is_at_string()) field.string = decoder.string();
    else if (!decoder.is_at_array()) field.number = decoder.head();
    else for (uint32_t length = decoder.head(); length > 0; --length) field.strings.push_back(decoder.string());
  }
  return message;
}

const Message::Field &Message::field(std::string_view key) const {
  for (const Field &candidate : fields_)
    if (candidate.key == key) return candidate;
  throw std::runtime_error("a message lacks its " + std::string(key));
}

} // namespace offlink::wire
