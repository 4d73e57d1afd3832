#pragma once

#include "scanner/source.h"

namespace offlink {

// These drive the system's libzstd, as LLVM does. No npm package has it prebuilt with long-distance
// matching, without which a bundle of several archs comes out a third larger.

struct Decoded {
  size_t size = 0;
  // How many bytes the frame takes, or 0 if the output was full before its end.
  uint64_t frame_size = 0;
};

// Decodes the frame at the start of `source`, reading no further than it takes to fill `output`.
Decoded zstd_decode(const Source &source, std::span<char> output);

size_t zstd_encoded_bound(size_t size);
// Returns the size of the frame.
size_t zstd_encode(std::span<const char> input, int level, std::span<char> output);

} // namespace offlink
