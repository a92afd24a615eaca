#include "runtime/artifact/Container.h"

#include <xxhash.h>

#include <algorithm>
#include <new>
#include <vector>

namespace hpc {

uint64_t ContainerHeader::computeChecksum() const {
  return XXH3_64bits(this, offsetof(ContainerHeader, headerChecksum));
}

Checksum::Checksum() : state(XXH3_createState()) {
  if (!state)
    throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
}

void Checksum::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state.get(), bytes.data(), bytes.size());
}

uint64_t Checksum::value() const { return XXH3_64bits_digest(state.get()); }

uint64_t Checksum::of(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

uint64_t Checksum::of(const File &file, uint64_t begin, uint64_t end) {
  // Small enough to stay in cache between the read and the hash.
  std::vector<std::byte> buffer(std::min(end - begin, uint64_t{128} << 10));
  Checksum checksum;
  for (uint64_t at = begin; at < end; at += buffer.size()) {
    auto bytes = std::span(buffer).first(std::min(buffer.size(), end - at));
    file.read(at, bytes);
    checksum.add(bytes);
  }
  return checksum.value();
}

void Checksum::Free::operator()(XXH3_state_s *state) const {
  XXH3_freeState(state);
}

} // namespace hpc
