#pragma once

#include "compiler/import/Call.h"
#include "runtime/support/File.h"

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>

namespace caffe2::serialize {
class PyTorchStreamReader;
} // namespace caffe2::serialize

namespace hpc::importer {

/// A zip file that PyTorch wrote. Its records are mapped, not read.
class Archive {
public:
  explicit Archive(const File &file);
  ~Archive();

  [[nodiscard]] const std::string &path() const { return filePath; }
  [[nodiscard]] std::vector<std::string> records() const;
  [[nodiscard]] bool has(const std::string &record) const;
  [[nodiscard]] size_t sizeOf(const std::string &record) const;
  [[nodiscard]] std::string text(const std::string &record) const;
  /// A tensor with the layout of `like`, over the bytes of a record.
  Tensor tensor(const std::string &record, const Tensor &like);
  /// Throws an Error if the record does not match its checksum. Only the first
  /// call for a record reads it.
  void verify(const std::string &record) const;
  /// Verifies the record of a result of `tensor`, and ignores other tensors.
  void verifyRecordOf(const Tensor &values) const;
  /// Gives back the memory that reading tensors has taken.
  void releasePages() const;

  caffe2::serialize::PyTorchStreamReader &reader() { return *zip; }

private:
  struct Unmap {
    size_t size;
    void operator()(std::byte *bytes) const;
  };

  /// Nothing if the record is compressed.
  [[nodiscard]] std::optional<std::span<std::byte>>
  mappedBytesOf(const std::string &record) const;
  std::span<std::byte> bytesOf(const std::string &record);

  std::string filePath;
  std::unique_ptr<caffe2::serialize::PyTorchStreamReader> zip;
  std::unique_ptr<std::byte, Unmap> mapping;
  /// Records that cannot be used in place: a zip tool has repacked them.
  std::map<std::string, at::DataPtr> unpacked;
  std::map<const void *, std::string> recordsByAddress;
  /// The checksums of the records that are yet to be verified.
  mutable std::map<std::string, uint32_t> checksums;
};

} // namespace hpc::importer
