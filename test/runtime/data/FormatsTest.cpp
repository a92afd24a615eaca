#include "test/runtime/data/TokenFiles.h"

#include <random>

namespace hpc::test {
namespace {

using testing::HasSubstr;
using testing::UnorderedElementsAreArray;

class Formats : public WithTokenFiles {
protected:
  /// Every format gives the batches of the raw file with the same tokens.
  void expectRead(const std::string &source, std::string_view format) {
    Batches raw = open(save(".raw", rawTokens(tokens)));
    Batches batches = open(source);
    EXPECT_EQ(stepsOf(batches, 0, 10), stepsOf(raw, 0, 10)) << source;
    EXPECT_EQ(batches.fingerprint(), raw.fingerprint()) << source;
    EXPECT_THAT(batches.describe(), HasSubstr(format));
  }

  void expectRefused(const std::string &bytes, const char *reason) {
    std::string source = save("given.bin", bytes);
    EXPECT_THAT([&] { (void)open(source); }, failsWith("given.", reason));
  }

  Tokens tokens = countingTokens(120);
};

TEST_F(Formats, ReadsRawUint16) {
  options.vocabularySize = 65536;
  tokens = countingTokens(120, 65000);
  Batches batches = open(save("train.bin", rawTokens(tokens)));
  EXPECT_THAT(stepsOf(batches, 0, 10), UnorderedElementsAreArray(tokens));
  EXPECT_EQ(batches.describe(),
            path("train.bin") + " (raw uint16): 120 tokens, 10 steps an epoch");
}

TEST_F(Formats, ReadsBothKindsOfLlmc) {
  expectRead(save("gpt2", llmcHeader(20240520, 1, 120) + rawTokens(tokens)),
             "llm.c");
  expectRead(save("llama", llmcHeader(20240801, 7, 120) + rawTokens(tokens, 4)),
             "llm.c");
}

TEST_F(Formats, ReadsMegatronByEitherFileOrThePrefix) {
  for (auto [code, size] :
       {std::pair{1, 1}, {2, 1}, {3, 2}, {4, 4}, {5, 8}, {8, 2}}) {
    save("web.v2.idx", megatronIndex(code, size, {50, 0, 7, 63}));
    save("web.v2.bin", rawTokens(tokens, size));
    for (const char *name : {"web.v2", "web.v2.bin", "web.v2.idx", ""})
      expectRead(path(name), "Megatron");
  }
  EXPECT_THAT(open(folder).filePaths(),
              testing::ElementsAre(path("web.v2.bin"), path("web.v2.idx")));
}

TEST_F(Formats, ReadsNpyOfEveryIntegerTypeAndVersion) {
  for (char version : {1, 2, 3})
    for (std::string type :
         {"|u1", "|i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8"})
      expectRead(save("a.bin", npyHeader(type, "120,", version) +
                                   rawTokens(tokens, type[2] - '0')),
                 ".npy");
  expectRead(save("b", npyWith(R"({"shape": (15L, 8L), "fortran_order": False,)"
                               R"( "descr": "<u2"})") +
                           rawTokens(tokens)),
             ".npy");
}

TEST_F(Formats, KeepsSamplesWithinTheRowsOfAMatrix) {
  Tokens expected = {0, 1, 2, 3, 5, 6, 7, 8, 10, 11, 12, 13};
  Tokens byColumn = {0, 5, 10, 1, 6, 11, 2, 7, 12, 3, 8, 13, 4, 9, 14};
  Batches rows = open(
      save("c.npy", npyHeader("<u2", "3, 5") + rawTokens(countingTokens(15))));
  Batches columns = open(
      save("f.npy", npyHeader("<u2", "3, 5", 1, true) + rawTokens(byColumn)));
  EXPECT_THAT(batchOf(rows, 0), UnorderedElementsAreArray(expected));
  EXPECT_EQ(batchOf(columns, 0), batchOf(rows, 0));
  expectRefused(npyHeader("<u2", "40, 3") + rawTokens(tokens), "hold 3 tokens");
}

TEST_F(Formats, ReadsAFolderWithoutItsOtherFiles) {
  save("a_train_0.bin", rawTokens(countingTokens(40)));
  save("b.npy", npyHeader("<i4", "0,"));
  save("c", llmcHeader(20240520, 1, 82) + rawTokens(countingTokens(82, 40)));
  save("a_val_0.bin", rawTokens(countingTokens(40, 500)));
  save("._a_train_0.bin", "metadata");
  save("meta.pkl", "\x80\4\x95");
  save("input.txt", "To be");
  expectRead(folder, "3 files, .npy and llm.c and raw uint16, without "
                     "a_val_0.bin");
}

TEST_F(Formats, ReadsAFolderOfValidationFilesAlone) {
  save("val.bin", rawTokens(tokens));
  expectRead(folder, "(raw uint16)");
}

TEST_F(Formats, RefusesWhatIsMissing) {
  EXPECT_THAT([&] { (void)open(folder); }, failsWith("no .bin or .npy"));
  EXPECT_THAT([&] { (void)open(path("none")); }, failsWith("none'", "No such"));
  save("lone.idx", megatronIndex(8, 2, {120}));
  for (const char *name : {"lone", "lone.idx", ""})
    EXPECT_THAT([&] { (void)open(path(name)); }, failsWith("lone.bin"));
}

TEST_F(Formats, RefusesContradictoryHeaders) {
  std::string raw = rawTokens(tokens);
  expectRefused(llmcHeader(20240520, 1, 121) + raw, "is cut off");
  expectRefused(llmcHeader(20240520, 1, 119) + raw, "is too long");
  expectRefused(llmcHeader(20240520, 7, 120) + raw, "version 7");
  expectRefused(npyHeader("<u2", "120,", 4) + raw, "version 4");
  expectRefused(npyHeader(">u2", "120,") + raw, "big-endian");
  expectRefused(npyHeader("<f2", "120,") + raw, "floats");
  expectRefused(npyHeader("|O", "120,") + raw, "tokens are integers");
  expectRefused(npyHeader("<u2", "2, 3, 20") + raw, "3 dimensions");
  expectRefused(npyHeader("<u2", "") + raw, "0 dimensions");
  expectRefused(npyHeader("<u2", "-120,") + raw, "damaged");
  expectRefused(npyHeader("<u2", "4294967296, 4294967296"), "damaged");
  expectRefused(npyWith("{'descr': '<u2', 'shape': (120,)}") + raw, "damaged");
  save("given.idx", megatronIndex(4, 4, {100, 20}));
  expectRefused(raw, "is cut off");
  save("given.idx", megatronIndex(7, 4, {60}));
  expectRefused(raw, "type code 7");
  save("given.idx", "TNTIDX" + raw);
  expectRefused(raw, "MMIDIDX");
}

TEST_F(Formats, RefusesAFileCutAnywhere) {
  std::string raw = rawTokens(tokens);
  for (const std::string &whole :
       {llmcHeader(20240520, 1, 120) + raw, npyHeader("<u2", "120,", 2) + raw})
    for (size_t size = 6; size < whole.size(); size += 7)
      expectRefused(whole.substr(0, size), "cut off");
  std::string index = megatronIndex(8, 2, {100, 20});
  for (size_t size = 0; size < index.size(); ++size) {
    save("given.idx", index.substr(0, size));
    expectRefused(raw, "cut off");
  }
}

TEST_F(Formats, RefusesOtherFilesThatCouldPassForRawTokens) {
  options.vocabularySize = 100000;
  std::string raw = rawTokens(tokens);
  expectRefused("", "is empty");
  expectRefused(raw + '\0', "odd size");
  expectRefused("First Citizen:\r\nBefore we proceed", "is text");
  expectRefused("\u543e\u8f29\u306f\u732b\u3067\u3042\u308b\u3002", "is text");
  expectRefused("\xff\xfe" + raw, "UTF-16");
  expectRefused(R"({"version": "1.0", "model": {}})", "JSON");
  expectRefused("PK\3\4" + raw, "zip");
  expectRefused("\x1f\x8b\b\b" + raw, "gzip");
  expectRefused(llmcHeader(20240522, 1, 120) + raw, "llm.c's models");
  expectRefused(rawTokens(tokens, 4), "32- or 64-bit");
  expectRefused(rawTokens(countingTokens(120, 128000), 8), "32- or 64-bit");
  saveFloats(path("w"), {{"weight", Floats::counting({8, 8})}});
  expectRefused(readFile(path("w")), "safetensors");
}

TEST_F(Formats, AcceptsRawTokensOfAnyVocabulary) {
  std::mt19937 generator(0);
  for (int64_t vocabulary : {2, 4, 65, 256, 8192, 50257, 65536})
    for (int trial = 0; trial < 20; ++trial) {
      std::ranges::generate(tokens, [&] { return generator() % vocabulary; });
      EXPECT_NO_THROW((void)open(save("train.bin", rawTokens(tokens))));
    }
}

} // namespace
} // namespace hpc::test
