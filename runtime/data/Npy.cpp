// NumPy's .npy: the magic, two bytes of version, the length of the header (u16
// in version 1, then u32), and the header, a Python dictionary such as
//
//   {'descr': '<u2', 'fortran_order': False, 'shape': (3, 4), }
#include "runtime/data/Layout.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <vector>

namespace hpc::data {
namespace {

/// Only arrays of records have headers anywhere near this long.
constexpr uint64_t maxNpyHeaderBytes = uint64_t{1} << 20;

class NpyHeader {
public:
  NpyHeader(const File &file, uint64_t start, uint64_t size)
      : file(file),
        text(file.readText(start, std::min(size, maxNpyHeaderBytes))) {
    std::erase_if(text, [](unsigned char c) { return std::isspace(c); });
    std::ranges::replace(text, '"', '\'');
  }

  [[nodiscard]] TokenType type() const {
    std::string_view name = text.find("'descr':[") == std::string::npos
                                ? between("'descr':'", '\'')
                                : "records";
    bool isInteger = name.size() == 3 && (name[1] == 'i' || name[1] == 'u') &&
                     std::string_view("1248").find(name[2]) != name.npos;
    if (!isInteger)
      throw Error("'{}' holds {} ({:?}), but tokens are integers; save them "
                  "with .astype('int32')",
                  file.path(),
                  name.find('f') == 1 ? "floats" : "values of another type",
                  name);
    if (name[0] == '>' && name[2] != '1')
      throw Error("'{}' is big-endian ('{}'); save it with .astype('<{}')",
                  file.path(), name, name.substr(1));
    return {static_cast<uint64_t>(name[2] - '0'), name[1] == 'i'};
  }

  [[nodiscard]] bool isColumnMajor() const {
    for (bool value : {true, false})
      if (text.find(value ? "'fortran_order':True" : "'fortran_order':False") !=
          std::string::npos)
        return value;
    throw damaged();
  }

  [[nodiscard]] std::vector<uint64_t> shape() const {
    std::vector<uint64_t> sizes;
    for (std::string_view rest = between("'shape':(", ')'); !rest.empty();) {
      auto [end, failure] = std::from_chars(
          rest.data(), rest.data() + rest.size(), sizes.emplace_back());
      if (failure != std::errc())
        throw damaged();
      rest.remove_prefix(end - rest.data());
      // Python 2 wrote long integers with an L.
      for (char suffix : {'L', ','})
        rest.remove_prefix(rest.starts_with(suffix) ? 1 : 0);
    }
    return sizes;
  }

private:
  [[nodiscard]] std::string_view between(std::string_view open,
                                         char close) const {
    size_t start = text.find(open);
    if (start == std::string::npos)
      throw damaged();
    start += open.size();
    size_t end = text.find(close, start);
    if (end == std::string::npos)
      throw damaged();
    return std::string_view(text).substr(start, end - start);
  }

  [[nodiscard]] Error damaged() const {
    return Error("'{}' has a damaged .npy header; save the array again",
                 file.path());
  }

  const File &file;
  std::string text;
};

} // namespace

std::optional<Layout> readNpyLayout(const File &file) {
  if (readStart(file, npyMagic.size()) != npyMagic)
    return std::nullopt;
  requireHeader(file, ".npy", 12);
  auto version = readValue<uint8_t>(file, 6);
  if (version < 1 || version > 3)
    throw Error("'{}' is an .npy file of version {}; versions 1 to 3 are known",
                file.path(), version);
  uint64_t start = version == 1 ? 10 : 12;
  uint64_t size = version == 1 ? readValue<uint16_t>(file, 8)
                               : readValue<uint32_t>(file, 8);
  requireHeader(file, ".npy", start + size);

  NpyHeader header(file, start, size);
  TokenType type = header.type();
  std::vector<uint64_t> shape = header.shape();
  if (shape.size() != 1 && shape.size() != 2)
    throw Error("'{}' has {} dimensions; save one stream of tokens, or a "
                "matrix with a sequence in each row",
                file.path(), shape.size());
  return Layout{.format = ".npy",
                .type = type,
                .start = start + size,
                .rows = shape.size() == 2 ? shape.front() : 1,
                .columns = shape.back(),
                .isColumnMajor = header.isColumnMajor()};
}

} // namespace hpc::data
