#include "runtime/artifact/Writer.h"

#include "runtime/artifact/Container.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"

namespace hpc {
namespace {

flatbuffers::DetachedBuffer serialize(const fb::ArtifactT &artifact) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(fb::Artifact::Pack(builder, &artifact));
  return builder.Release();
}

} // namespace

int ArtifactWriter::addBlob(size_t size,
                            std::function<void(const Sink &)> produce) {
  blobs.push_back({size, std::move(produce)});
  return static_cast<int>(blobs.size()) - 1;
}

fb::Blob ArtifactWriter::writeBlob(const PendingBlob &blob, uint64_t offset) {
  Checksum checksum;
  uint64_t written = 0;
  blob.produce([&](std::span<const std::byte> bytes) {
    output.file().write(offset + written, bytes);
    checksum.add(bytes);
    written += bytes.size();
  });
  if (written != blob.size)
    throw Error("internal error: a blob of {} bytes was given {}", blob.size,
                written);
  return {offset, blob.size, checksum.value()};
}

void ArtifactWriter::write(fb::ArtifactT &artifact) {
  // Blobs are fixed-size structs, so placeholders give the table's final size.
  artifact.blobs.assign(blobs.size(), {});
  uint64_t end = sizeof(ContainerHeader) + serialize(artifact).size();
  for (size_t i = 0; i < blobs.size(); ++i) {
    uint64_t offset = roundUp(end, blobAlignment);
    output.file().write(end, std::vector<std::byte>(offset - end));
    artifact.blobs[i] = writeBlob(blobs[i], offset);
    end = offset + blobs[i].size;
  }

  flatbuffers::DetachedBuffer buffer = serialize(artifact);
  auto table = std::as_bytes(std::span(buffer.data(), buffer.size()));
  ContainerHeader header{.fileSize = end,
                         .tableSize = table.size(),
                         .tableChecksum = Checksum::of(table)};
  header.headerChecksum = header.computeChecksum();
  output.append(std::as_bytes(std::span(&header, 1)));
  output.append(table);
}

} // namespace hpc
