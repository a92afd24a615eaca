// Raw uint16 has no header, so any file of even size could pass for it, and a
// model would train on the wrong file without complaint. These checks rule out
// what is given by mistake.
#include "runtime/data/Layout.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace hpc::data {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t inspectedBytes = uint64_t{64} << 10;

struct Signature {
  std::string_view magic;
  std::string_view kind;
};
constexpr auto signatures = std::to_array<Signature>({
    {"PK\3\4", "a zip archive, such as a PyTorch file or an .npz"},
    {"\x80\2\x8a\n", "a PyTorch file"},
    {"\x80\4\x95", "a Python pickle"},
    {"\x80\5\x95", "a Python pickle"},
    {"\x1f\x8b\b", "compressed with gzip"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd"},
    {"\3757zXZ", "compressed with xz"},
    {"BZh9", "compressed with bzip2"},
    {"PAR1", "a Parquet table"},
    {"ARROW1", "an Arrow table"},
    {"\xff\xff\xff\xff", "an Arrow stream"},
    {"\x89HDF", "an HDF5 file"},
    {"GGUF", "a GGUF model"},
    {"\x89HPC", "a compiled model"},
    {"%PDF", "a PDF document"},
    {"\xff\xfe", "text in UTF-16"},
    {"\xfe\xff", "text in UTF-16"},
    {"version https://git-lfs", "a Git LFS pointer (run `git lfs pull`)"},
});

template <typename T>
T valueAt(std::string_view bytes, size_t index) {
  T value{};
  if ((index + 1) * sizeof(T) <= bytes.size())
    std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

/// In any encoding that extends ASCII. A tenth of the bytes of random tokens
/// are control characters, and more of real ones, whose common ids are small.
bool isText(std::string_view bytes) {
  size_t controls = std::ranges::count_if(bytes, [](unsigned char byte) {
    return byte < ' ' && "\t\n\v\f\r\033"sv.find(byte) == std::string::npos;
  });
  return controls * 100 < bytes.size();
}

/// Ids below 2^18 that are 32 or 64 bits wide leave every second uint16 tiny.
bool isWideIntegers(std::string_view bytes) {
  constexpr size_t fewestTelling = 32;
  size_t count = bytes.size() / sizeof(uint32_t);
  uint32_t allBits = 0;
  for (size_t i = 0; i < count; ++i)
    allBits |= valueAt<uint32_t>(bytes, i);
  uint32_t high = allBits >> 16;
  uint32_t low = allBits & 0xffff;
  return count >= fewestTelling &&
         (high == 0 ? low > 0 : high < 4 && low > 255);
}

std::optional<std::string_view> findOtherKind(std::string_view bytes,
                                              uint64_t fileSize) {
  for (const Signature &signature : signatures)
    if (bytes.starts_with(signature.magic))
      return signature.kind;
  if (bytes.size() > 8 && bytes[8] == '{' &&
      valueAt<uint64_t>(bytes, 0) - 1 < fileSize)
    return "a safetensors file";
  // llm.c's other files also begin with a date in 2024 and a small version.
  if (valueAt<uint32_t>(bytes, 0) / 10000 == 2024 &&
      valueAt<uint32_t>(bytes, 1) < 256)
    return "one of llm.c's models, tokenizers or evaluation sets";
  if (isText(bytes))
    return bytes.starts_with('{') ? "JSON text" : "text";
  return std::nullopt;
}

} // namespace

Layout readRawLayout(const File &file) {
  std::string bytes = readStart(file, inspectedBytes);
  if (auto kind = findOtherKind(bytes, file.size()))
    throw Error("'{}' is {}, not a token file; make one from text with "
                "`python -m hpc tokenize NAME TEXT -o tokens.bin`, or save "
                "the ids with numpy.save",
                file.path(), *kind);
  if (file.size() % 2 != 0)
    throw Error("'{}' has no known header, and its odd size of {} bytes rules "
                "out raw uint16 tokens; is it cut off?",
                file.path(), file.size());
  if (isWideIntegers(bytes))
    throw Error("'{}' has no header and seems to hold 32- or 64-bit integers, "
                "not uint16; put its Megatron .idx beside it, or save the ids "
                "with numpy.save",
                file.path());
  return {
      .format = "raw uint16", .type = {2, false}, .columns = file.size() / 2};
}

} // namespace hpc::data
