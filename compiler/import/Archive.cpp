#include "compiler/import/Archive.h"

#include <ATen/ops/from_blob.h>
#include <caffe2/serialize/inline_container.h>

#include <sys/mman.h>
#include <zlib.h>

#include <cstring>

namespace hpc::importer {
namespace {

template <typename Integer>
Integer zipField(std::string_view file, size_t offset) {
  TORCH_CHECK(offset <= file.size() && sizeof(Integer) <= file.size() - offset,
              "failed reading zip archive");
  Integer value = 0;
  std::memcpy(&value, &file[offset], sizeof value);
  return value;
}

/// The CRC-32 of each record that has one, from the zip's central directory.
/// LibTorch neither checks them nor hands them out. The offsets are those of
/// sections 4.3.12 to 4.3.16 of the zip specification.
std::map<std::string, uint32_t> readChecksums(std::string_view file) {
  constexpr size_t locatorSize = 20;
  constexpr size_t entrySize = 46;
  const auto isAt = [&](size_t offset, std::string_view signature) {
    return offset < file.size() && file.substr(offset).starts_with(signature);
  };
  const size_t end = file.rfind("PK\5\6");
  const size_t locator = end - locatorSize;
  const bool isZip64 = isAt(locator, "PK\6\7");
  size_t entry =
      isZip64
          ? zipField<uint64_t>(file, zipField<uint64_t>(file, locator + 8) + 48)
          : zipField<uint32_t>(file, end + 16);

  std::map<std::string, uint32_t> checksums;
  while (isAt(entry, "PK\1\2")) {
    const size_t nameSize = zipField<uint16_t>(file, entry + 28);
    const std::string_view name = file.substr(entry + entrySize, nameSize);
    // A record's name leaves out the folder that all of them are in.
    if (const auto checksum = zipField<uint32_t>(file, entry + 16))
      checksums.emplace(name.substr(name.find('/') + 1), checksum);
    entry += entrySize + nameSize + zipField<uint16_t>(file, entry + 30) +
             zipField<uint16_t>(file, entry + 32);
  }
  return checksums;
}

} // namespace

void Archive::Unmap::operator()(std::byte *bytes) const { munmap(bytes, size); }

Archive::Archive(const File &file)
    : filePath(file.path()),
      zip(std::make_unique<caffe2::serialize::PyTorchStreamReader>(filePath)),
      mapping(nullptr, {file.size()}) {
  void *bytes = mmap(nullptr, mapping.get_deleter().size, PROT_READ,
                     MAP_PRIVATE, file.descriptor(), 0);
  if (bytes == MAP_FAILED)
    throw Error("cannot map it: {}", lastSystemError());
  mapping.reset(static_cast<std::byte *>(bytes));
  checksums = readChecksums(
      {static_cast<const char *>(bytes), mapping.get_deleter().size});
}

Archive::~Archive() = default;

std::vector<std::string> Archive::records() const {
  return zip->getAllRecords();
}

bool Archive::has(const std::string &record) const {
  return zip->hasRecord(record);
}

size_t Archive::sizeOf(const std::string &record) const {
  TORCH_CHECK(has(record), "it lacks the record ", record);
  return zip->getRecordSize(record);
}

std::string Archive::text(const std::string &record) const {
  verify(record);
  const auto [bytes, size] = zip->getRecord(record);
  return {static_cast<const char *>(bytes.get()), size};
}

std::optional<std::span<std::byte>>
Archive::mappedBytesOf(const std::string &record) const {
  constexpr size_t methodOffset = 8;
  const size_t fileSize = mapping.get_deleter().size;
  const size_t size = sizeOf(record);
  const size_t header = zip->getRecordHeaderOffset(record);
  const size_t offset = zip->getRecordOffset(record);
  if (offset > fileSize || header > offset - methodOffset - 1)
    throw Error("the record {} lies outside the file", record);
  if (mapping.get()[header + methodOffset] != std::byte{})
    return std::nullopt;
  if (size > fileSize - offset)
    throw Error("the record {} lies outside the file", record);
  return std::span(mapping.get() + offset, size);
}

std::span<std::byte> Archive::bytesOf(const std::string &record) {
  if (const auto mapped = mappedBytesOf(record);
      mapped &&
      (mapped->data() - mapping.get()) % alignof(std::max_align_t) == 0)
    return *mapped;
  at::DataPtr &bytes = unpacked[record];
  if (!bytes)
    bytes = std::get<0>(zip->getRecord(record));
  return {static_cast<std::byte *>(bytes.get()), sizeOf(record)};
}

void Archive::verify(const std::string &record) const {
  const auto expected = checksums.find(record);
  if (expected == checksums.end())
    return;
  at::DataPtr inflated;
  const void *bytes = nullptr;
  if (const auto found = unpacked.find(record); found != unpacked.end()) {
    bytes = found->second.get();
  } else if (const auto mapped = mappedBytesOf(record)) {
    bytes = mapped->data();
  } else {
    inflated = std::get<0>(zip->getRecord(record));
    bytes = inflated.get();
  }

  constexpr size_t pieceBytes = size_t{4} << 20;
  const size_t size = sizeOf(record);
  uLong checksum = 0;
  for (size_t done = 0; done < size; done += pieceBytes) {
    checksum = crc32_z(checksum, static_cast<const Bytef *>(bytes) + done,
                       std::min(pieceBytes, size - done));
    releasePages();
  }
  if (checksum != expected->second)
    throw Error("{} is damaged: its record {} does not match its checksum; "
                "copy the file again, or export it anew",
                filePath, record);
  checksums.erase(expected);
}

void Archive::verifyRecordOf(const Tensor &values) const {
  if (values.is_meta() || values.numel() == 0)
    return;
  if (const auto found = recordsByAddress.find(values.storage().data());
      found != recordsByAddress.end())
    verify(found->second);
}

Tensor Archive::tensor(const std::string &record, const Tensor &like) {
  const std::span<std::byte> bytes = bytesOf(record);
  recordsByAddress[bytes.data()] = record;
  // as_strided checks that every element lies inside the record.
  return at::from_blob(bytes.data(),
                       {static_cast<int64_t>(bytes.size() / like.itemsize())},
                       like.dtype())
      .as_strided(like.sizes(), like.strides(), like.storage_offset());
}

void Archive::releasePages() const {
  madvise(mapping.get(), mapping.get_deleter().size, MADV_DONTNEED);
}

} // namespace hpc::importer
