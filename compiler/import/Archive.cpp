#include "compiler/import/Archive.h"

#include <ATen/ops/from_blob.h>
#include <caffe2/serialize/inline_container.h>

#include <sys/mman.h>

namespace hpc::importer {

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
  const auto [bytes, size] = zip->getRecord(record);
  return {static_cast<const char *>(bytes.get()), size};
}

std::span<std::byte> Archive::bytesOf(const std::string &record) {
  constexpr size_t methodOffset = 8;
  const size_t fileSize = mapping.get_deleter().size;
  const size_t size = sizeOf(record);
  const size_t header = zip->getRecordHeaderOffset(record);
  const size_t offset = zip->getRecordOffset(record);
  if (offset > fileSize || header > offset - methodOffset - 1)
    throw Error("the record {} lies outside the file", record);
  const bool isCompressed = mapping.get()[header + methodOffset] != std::byte{};
  if (isCompressed || offset % alignof(std::max_align_t) != 0) {
    at::DataPtr &bytes = unpacked[record];
    if (!bytes)
      bytes = std::get<0>(zip->getRecord(record));
    return {static_cast<std::byte *>(bytes.get()), size};
  }
  if (size > fileSize - offset)
    throw Error("the record {} lies outside the file", record);
  return {mapping.get() + offset, size};
}

Tensor Archive::tensor(const std::string &record, const Tensor &like) {
  const std::span<std::byte> bytes = bytesOf(record);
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
