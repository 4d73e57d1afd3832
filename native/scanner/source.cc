#include "scanner/source.h"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <unistd.h>

namespace offlink {

void Source::fail(const std::string &what, uint64_t offset) const {
  throw FormatError(what, start_ + offset);
}

Source Source::slice(uint64_t offset, uint64_t size, std::string_view what) const {
  if (offset > size_ || size > size_ - offset)
    fail("truncated or corrupt: no room for the " + std::string(what), offset);
  Source window = *this;
  window.start_ += offset;
  window.size_ = size;
  return window;
}

Source Source::table(uint64_t offset, uint64_t count, uint64_t stride, std::string_view what) const {
  const bool overflows = stride != 0 && count > UINT64_MAX / stride;
  return slice(offset, overflows ? UINT64_MAX : count * stride, what);
}

std::string Source::read(uint64_t offset, uint64_t size, std::string_view what) const {
  const uint64_t position = slice(offset, size, what).start_;
  if (fd_ < 0) {
    const auto bytes = memory_.subspan(position, size);
    return {bytes.begin(), bytes.end()};
  }
  std::string bytes(size, '\0');
  for (uint64_t done = 0; done < size;) {
    const ssize_t count = pread(fd_, &bytes[done], size - done, static_cast<off_t>(position + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw std::system_error(errno, std::generic_category());
    if (count == 0) fail("truncated while being read", offset + done);
    done += static_cast<uint64_t>(count);
  }
  return bytes;
}

std::string Source::read_up_to(uint64_t offset, uint64_t size) const {
  return offset >= size_ ? std::string() : read(offset, std::min(size, size_ - offset), "data");
}

} // namespace offlink
