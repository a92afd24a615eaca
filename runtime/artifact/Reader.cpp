#include "runtime/artifact/Reader.h"

#include "runtime/artifact/Container.h"
#include "runtime/artifact/Validate.h"
#include "runtime/artifact/Varying.h"
#include "runtime/support/Error.h"
#include "runtime/support/Isa.h"
#include "runtime/support/Shape.h"

#include <algorithm>

namespace hpc {
namespace {

[[noreturn]] void failAsAltered(const File &file, std::string_view why) {
  throw Error("'{}' is damaged or was altered: {}; copy or compile it again",
              file.path(), why);
}

[[noreturn]] void failAsMalformed(const File &file, std::string_view why) {
  throw Error("'{}' is malformed: {}; compile it again with the hpc-opt that "
              "came with this hpc-run",
              file.path(), why);
}

void requireMagic(const File &file) {
  std::string start =
      file.readText(0, std::min<uint64_t>(file.size(), containerMagic.size()));
  if (!start.empty() &&
      std::equal(start.begin(), start.end(), containerMagic.begin()))
    return;
  throw Error("'{}' is not an hpc artifact{}; make one with `hpc-opt MODEL -o "
              "OUT.hpc`",
              file.path(),
              start.empty()             ? ": it is empty"
              : start.starts_with("PK") ? ": it looks like a PyTorch archive"
                                        : "");
}

ContainerHeader readHeader(const File &file) {
  requireMagic(file);
  ContainerHeader header;
  if (file.size() < sizeof(header))
    throw Error("'{}' is cut off inside its header; copy or compile it again",
                file.path());
  file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  if (header.headerChecksum != header.computeChecksum())
    failAsAltered(file, "the checksum of its header does not match");
  if (header.version < oldestFormatVersion || header.version > formatVersion)
    throw Error("'{}' has format version {}, and this hpc-run reads versions "
                "{} to {}; use a newer hpc-run, or compile it again",
                file.path(), header.version, oldestFormatVersion,
                formatVersion);
  if (file.size() < header.fileSize)
    throw Error("'{}' is cut off: it has {} of its {} bytes; copy or compile "
                "it again",
                file.path(), file.size(), header.fileSize);
  if (file.size() > header.fileSize)
    failAsAltered(file, fmt::format("it has {} bytes instead of {}",
                                    file.size(), header.fileSize));
  if (header.tableSize > header.fileSize - sizeof(header) ||
      header.tableSize >= FLATBUFFERS_MAX_BUFFER_SIZE)
    failAsMalformed(file, "its table does not fit");
  return header;
}

fb::ArtifactT readTable(const File &file, const ContainerHeader &header) {
  std::vector<uint8_t> buffer(header.tableSize);
  auto bytes = std::as_writable_bytes(std::span(buffer));
  file.read(sizeof(header), bytes);
  if (Checksum::of(bytes) != header.tableChecksum)
    failAsAltered(file, "the checksum of its table does not match");
  // The default limit on tables is too low for a deep model.
  flatbuffers::Verifier::Options limits;
  limits.max_tables = buffer.size();
  flatbuffers::Verifier verifier(buffer.data(), buffer.size(), limits);
  if (!fb::VerifyArtifactBuffer(verifier))
    failAsMalformed(file, "its table does not follow the schema");
  fb::ArtifactT table;
  fb::GetArtifact(buffer.data())->UnPackTo(&table);
  return table;
}

void verifyBlobs(const File &file, const ContainerHeader &header,
                 std::span<const fb::Blob> blobs) {
  uint64_t position = sizeof(header) + header.tableSize;
  for (const fb::Blob &blob : blobs) {
    if (blob.offset() != roundUp(position, blobAlignment) ||
        blob.offset() > header.fileSize ||
        blob.size() > header.fileSize - blob.offset())
      failAsMalformed(file, "a blob is out of place");
    if (file.readText(position, blob.offset() - position)
            .find_first_not_of('\0') != std::string::npos)
      failAsAltered(
          file, fmt::format("the padding at byte {} is not zero", position));
    position = blob.offset() + blob.size();
    if (Checksum::of(file, blob.offset(), position) != blob.checksum())
      failAsAltered(file,
                    fmt::format("the checksum of bytes {} to {} does not match",
                                blob.offset(), position));
  }
  if (position != header.fileSize)
    failAsMalformed(file, "its last bytes belong to no blob");
}

void requireConsistent(const File &file, const fb::ArtifactT &table) {
  try {
    validateArtifact(table);
  } catch (const Error &error) {
    failAsMalformed(file, error.what());
  }
}

} // namespace

ArtifactFile::ArtifactFile(const std::string &path)
    : file(File::openForReading(path)) {
  ContainerHeader header = readHeader(file);
  contents = readTable(file, header);
  verifyBlobs(file, header, contents.blobs);
  requireConsistent(file, contents);
}

void ArtifactFile::fixRows(const fb::EntryT &entry, int64_t rows) {
  hpc::fixRows(contents, entry, rows);
  requireConsistent(file, contents);
}

void ArtifactFile::requireRunnableHere() const {
  // Each rank judges its own GPU, once it has been started.
  if (contents.device == "cuda")
    return;
  if (contents.device != "cpu")
    throw Error("'{}' was compiled for the device '{}', and this hpc-run has "
                "only cpu and cuda; compile it again with one of those",
                path(), contents.device);
  std::optional<Isa> needed = parseIsa(contents.arch);
  Isa available = hostIsa();
  if (!needed || *needed > available)
    throw Error("'{0}' needs {1}, but this CPU (or HPC_MAX_ISA) allows only "
                "{2}; recompile it with --arch {2}",
                path(), contents.arch, nameOf(available));
}

std::vector<std::byte> ArtifactFile::readCode() const {
  if (contents.code < 0)
    return {};
  const fb::Blob &blob = contents.blobs[contents.code];
  std::vector<std::byte> code(blob.size());
  file.read(blob.offset(), code);
  return code;
}

FileTensor ArtifactFile::valuesOf(const fb::StoredTensorT &tensor) const {
  return {&file,
          {tensor.dtype, tensor.shape, contents.blobs[tensor.blob].offset()}};
}

} // namespace hpc
