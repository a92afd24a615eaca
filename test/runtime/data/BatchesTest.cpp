#include "runtime/data/Permutation.h"
#include "test/runtime/data/TokenFiles.h"

#include <set>

namespace hpc::test {
namespace {

using testing::UnorderedElementsAreArray;

TEST(Permutation, VisitsEveryIndexOnce) {
  for (uint64_t size : {1, 2, 3, 255, 256, 257, 1024, 1025, 5000}) {
    data::Permutation order(size, size);
    std::set<uint64_t> seen;
    for (uint64_t i = 0; i < size; ++i)
      seen.insert(order[i]);
    EXPECT_EQ(seen.size(), size);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
}

TEST(Permutation, SpreadsNeighboursEvenlyAtAnySize) {
  constexpr int bins = 5;
  constexpr int draws = 4000;
  for (uint64_t size : {5UL, 1000UL, 5'000'000'000'000UL}) {
    // Pairs of bins; with five samples, the two are never the same.
    std::map<std::pair<uint64_t, uint64_t>, int> counts;
    for (uint64_t key = 0; key < draws; ++key) {
      data::Permutation order(size, data::randomBits(0, key));
      ++counts[{order[0] * bins / size, order[1] * bins / size}];
    }
    ASSERT_EQ(counts.size(), size == bins ? bins * (bins - 1) : bins * bins);
    double expected = static_cast<double>(draws) / counts.size();
    for (auto [pair, count] : counts)
      EXPECT_NEAR(count, expected, 0.3 * expected);
  }
}

class Sampling : public WithTokenFiles {
protected:
  std::string source = save("train.bin", rawTokens(countingTokens(121)));
};

TEST_F(Sampling, EachEpochIsAnotherOrderOfAllSamples) {
  Batches batches = open(source);
  Tokens first = stepsOf(batches, 0, 10);
  Tokens second = stepsOf(batches, 10, 20);
  EXPECT_THAT(first, UnorderedElementsAreArray(countingTokens(120)));
  EXPECT_THAT(second, UnorderedElementsAreArray(first));
  EXPECT_NE(first, countingTokens(120));
  EXPECT_NE(first, second);
  for (size_t i = 0; i < first.size(); ++i)
    EXPECT_EQ(first[i], first[i - i % 4] + i % 4);
  options.seed = 2;
  EXPECT_NE(stepsOf(open(source), 0, 10), first);
}

// Checkpoints of one release resume under the next.
TEST_F(Sampling, OrderAndFingerprintNeverChange) {
  EXPECT_EQ(batchOf(open(source), 0),
            (Tokens{28, 29, 30, 31, 64, 65, 66, 67, 32, 33, 34, 35}));
  EXPECT_EQ(open(source).fingerprint(), "e923572c6a11aefb");
  EXPECT_EQ(batchOf(open("random"), 0),
            (Tokens{595, 328, 933, 673, 965, 253, 777, 159, 216, 887, 5, 581}));
}

TEST_F(Sampling, RowsAreTheSameHoweverTheyAreDivided) {
  for (const std::string &name : {source, std::string("random")}) {
    Batches batches = open(name);
    std::vector<int32_t> rows(12);
    batches.fill(17, 1, 2, BatchField::Labels, fb::DType::I32, &rows[4]);
    batches.fill(17, 0, 1, BatchField::Labels, fb::DType::I32, rows.data());
    EXPECT_THAT(batchOf(batches, 17), testing::ElementsAreArray(rows));
  }
}

TEST_F(Sampling, ShiftedLabelsAreTheNextTokens) {
  options.shiftLabels = true;
  Batches batches = open(source);
  for (int step = 0; step < 10; ++step) {
    Tokens next = batchOf(batches, step);
    for (int64_t &token : next)
      ++token;
    EXPECT_EQ(batchOf(batches, step, BatchField::Labels), next);
  }
  EXPECT_EQ(batchOf(open("random"), 3, BatchField::Labels)[0],
            batchOf(open("random"), 3)[1]);
}

TEST_F(Sampling, RandomTokensCoverTheVocabulary) {
  options.vocabularySize = 7;
  Tokens tokens = stepsOf(open("random"), 0, 10);
  EXPECT_THAT(std::set(tokens.begin(), tokens.end()),
              testing::ElementsAreArray(countingTokens(7)));
  EXPECT_NE(batchOf(open("random"), 0), batchOf(open("random"), 1));
  options.vocabularySize = 0;
  EXPECT_THAT([&] { (void)open("random"); }, failsWith("vocabulary"));
}

TEST_F(Sampling, NeedsOneWholeBatch) {
  std::string exact = save("exact.bin", rawTokens(countingTokens(12)));
  EXPECT_THAT(batchOf(open(exact), 5),
              UnorderedElementsAreArray(countingTokens(12)));
  options.shiftLabels = true;
  EXPECT_THAT([&] { (void)open(exact); },
              failsWith("too little data", "12 tokens make 2 samples of 5"));
}

TEST_F(Sampling, NamesATokenOutsideTheVocabulary) {
  EXPECT_TRUE(open(source).checkSteps(0, 1));
  for (int64_t token : {1000L, -100L, 1L << 32}) {
    Tokens tokens = countingTokens(120);
    tokens[77] = token;
    Batches batches = open(
        save("bad.npy", npyHeader("<i8", "10, 12") + rawTokens(tokens, 8)));
    auto named = failsWith("bad.npy", fmt::format("token {} at", token),
                           "offset 77 (row 6, column 5", "0 to 999");
    EXPECT_THAT([&] { (void)batches.checkSteps(0, 1); }, named);
    EXPECT_THAT([&] { (void)stepsOf(batches, 0, 10); }, named);
  }
}

TEST_F(Sampling, ChecksWhatARunReadsOfBillionsOfTokens) {
  constexpr int64_t count = 5'000'000'000;
  constexpr int64_t step = 40;
  std::string header = npyHeader("<u2", std::to_string(count));
  std::string huge = save("huge.npy", header);
  std::filesystem::resize_file(huge, header.size() + 2 * count);
  options.batchSize = 1;
  EXPECT_TRUE(open(huge).checkSteps(0, step + 1));

  uint64_t key = data::randomBits(data::randomBits(options.seed, 0), 0);
  uint64_t offset = 4 * data::Permutation(count / 4, key)[step];
  std::fstream(huge, std::ios::in | std::ios::out | std::ios::binary)
          .seekp(header.size() + 2 * offset)
      << rawTokens({1234});
  EXPECT_TRUE(open(huge).checkSteps(0, step));
  EXPECT_THAT([&] { (void)open(huge).checkSteps(step, step + 1); },
              failsWith(fmt::format("token 1234 at offset {} ", offset)));
}

TEST_F(Sampling, FingerprintFollowsAllThatChangesABatch) {
  std::set<std::string> seen = {open(source).fingerprint(),
                                open("random").fingerprint()};
  Tokens altered = countingTokens(121);
  altered[61] = 0;
  seen.insert(open(save("altered.bin", rawTokens(altered))).fingerprint());
  for (auto field : {&BatchOptions::batchSize, &BatchOptions::sequenceLength}) {
    ++(options.*field);
    seen.insert(open(source).fingerprint());
  }
  ++options.seed;
  seen.insert(open(source).fingerprint());
  options.shiftLabels = true;
  seen.insert(open(source).fingerprint());
  EXPECT_EQ(seen.size(), 7);
}

} // namespace
} // namespace hpc::test
