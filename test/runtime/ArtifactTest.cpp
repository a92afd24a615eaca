#include "runtime/artifact/Container.h"
#include "runtime/artifact/RankGrid.h"
#include "runtime/artifact/Reader.h"
#include "runtime/artifact/Writer.h"
#include "test/runtime/Fixtures.h"

using testing::ElementsAre;

namespace hpc::test {
namespace {

/// A change to a sound table, and what the complaint about it says.
using Contradictions = std::vector<
    std::pair<const char *, void (*)(fb::ArtifactT &, fb::EntryT &)>>;

class Artifact : public InFolder {
protected:
  Artifact() {
    TwoLayers(2, 3).write(file);
    bytes = readFile(file);
  }

  auto opening(const std::string &contents) {
    std::filesystem::remove(file);
    writeFileAtomically(file, contents);
    return [&] { ArtifactFile opened(file); };
  }

  template <typename Change>
  auto openingChanged(Change change, void (TwoLayers::*extend)() = nullptr) {
    TwoLayers model(2, 3, /*packed=*/!extend);
    if (extend)
      (model.*extend)();
    change(model.table, *model.table.entries[0]);
    model.write(file);
    return [&] { ArtifactFile(file).requireRunnableHere(); };
  }

  std::string file = path("model.hpc");
  std::string bytes;
};

TEST_F(Artifact, ReadsBackWhatWasWritten) {
  ArtifactFile opened(file);
  const fb::StoredTensorT &down = *opened.table().tensors[1];
  std::vector<float> values(TwoLayers(1, 1).down.values.size());
  readShard(opened.valuesOf(down), Shard::whole(down.shape), down.dtype,
            values.data());
  EXPECT_EQ(values, TwoLayers(1, 1).down.values);
  EXPECT_EQ(opened.valuesOf(down).info.offset % blobAlignment, 0);
}

TEST_F(Artifact, NoticesAChangeToAnyByte) {
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string changed = bytes;
    changed[i] ^= 1;
    ASSERT_THAT(opening(changed),
                failsWith(i < containerMagic.size() ? "not an hpc artifact"
                                                    : "altered"))
        << "byte " << i;
  }
  EXPECT_THAT(opening(bytes + '\0'), failsWith("altered"));
}

TEST_F(Artifact, NoticesACutAtAnyByte) {
  for (size_t size = 1; size < bytes.size(); ++size)
    ASSERT_THAT(opening(bytes.substr(0, size)), failsWith("cut off")) << size;
}

TEST_F(Artifact, SaysWhatAForeignFileIs) {
  EXPECT_THAT(opening(""), failsWith("empty", "hpc-opt"));
  EXPECT_THAT(opening("PK\3\4 and more"), failsWith("PyTorch archive"));
}

TEST_F(Artifact, RefusesANewerVersion) {
  setFormatVersion(file, 7);
  EXPECT_THAT(opening(readFile(file)), failsWith("version 7", "newer hpc-run"));
}

TEST_F(Artifact, RefusesCodeForABetterCpu) {
  setenv("HPC_MAX_ISA", "avx2", 1);
  EXPECT_THAT(
      openingChanged([](auto &table, auto &) { table.arch = "avx512"; }),
      failsWith("needs avx512", "--arch avx2"));
  unsetenv("HPC_MAX_ISA");
}

TEST_F(Artifact, RefusesATableThatContradictsItself) {
  const Contradictions cases = {
      {"mesh axis 0", [](auto &table, auto &) { table.mesh[0]->size = 0; }},
      {"code is in no blob", [](auto &table, auto &) { table.code = 2; }},
      {"no blob of its size",
       [](auto &table, auto &) { table.tensors[0]->shape[0] = 8; }},
      {"no tensor", [](auto &table, auto &) { table.weights[1]->tensor = 2; }},
      {"outside its tensor",
       [](auto &table, auto &) { table.weights[0]->offsets[1] = 1; }},
      {"mesh axis twice",
       [](auto &table, auto &) { table.weights[0]->sharding[1]->axes = {1}; }},
      {"ends outside", [](auto &, auto &entry) { --entry.arena_bytes; }},
      {"ends outside",
       [](auto &, auto &entry) {
         entry.calls[0]->inputs[0]->strides[0] = INT64_MAX;
       }},
      {"misaligned",
       [](auto &, auto &entry) { entry.calls[0]->inputs[0]->offset = 2; }},
      {"no weight",
       [](auto &, auto &entry) { entry.calls[0]->inputs[1]->weight = 2; }},
      {"packable",
       [](auto &, auto &entry) { --entry.calls[1]->inputs[1]->shape[1]; }},
      {"contiguous shard",
       [](auto &, auto &entry) { entry.inputs[0]->shape[0] = 7; }},
      {"call 0: the matmul's shapes",
       [](auto &, auto &entry) { --entry.calls[0]->outputs[0]->shape[0]; }},
      {"call 2: the collective's operands",
       [](auto &, auto &entry) { --entry.calls[2]->inputs[0]->shape[0]; }},
      {"number of operands",
       [](auto &, auto &entry) { entry.calls[2]->inputs.clear(); }},
      {"op is unknown",
       [](auto &, auto &entry) { entry.calls[2]->op.Reset(); }},
  };
  for (auto [complaint, change] : cases)
    EXPECT_THAT(openingChanged(change), failsWith("malformed", complaint));
}

TEST_F(Artifact, RefusesATrainingStepThatContradictsItself) {
  const Contradictions cases = {
      {"no micro-batch", [](auto &table, auto &) { table.microbatches = 0; }},
      {"loops overlap",
       [](auto &, auto &entry) { entry.loops = {{0, 2}, {1, 3}}; }},
      {"outside its calls",
       [](auto &, auto &entry) { entry.loops = {{0, 5}}; }},
      {"run once",
       [](auto &table, auto &entry) {
         table.microbatches = 2;
         entry.loops = {{0, 4}};
       }},
      {"in a training step",
       [](auto &, auto &entry) { entry.training.reset(); }},
      {"only a float",
       [](auto &table, auto &) { table.weights[1]->dtype = fb::DType::I32; }},
      {"no packable weight",
       [](auto &table, auto &) { table.weights[1]->packable = true; }},
      {"transient",
       [](auto &table, auto &) { table.tensors[0]->transient = true; }},
      {"its seed",
       [](auto &, auto &entry) { entry.seed = std::make_unique<fb::ViewT>(); }},
      {"f32 scalars",
       [](auto &, auto &entry) {
         entry.training->loss->dtype = fb::DType::I32;
       }},
      {"whole f32 weight",
       [](auto &, auto &entry) { --entry.calls[3]->outputs[0]->shape[0]; }},
      {"must lie in the arena",
       [](auto &, auto &entry) { entry.calls[3]->op.Set(fb::CollectT()); }},
      {"exactly once",
       [](auto &, auto &entry) {
         entry.calls.push_back(std::make_unique<fb::CallT>(*entry.calls[3]));
       }},
      {"no update writes",
       [](auto &table, auto &entry) {
         table.weights.push_back(
             std::make_unique<fb::WeightT>(*table.weights[0]));
         entry.calls[0]->inputs[1]->weight = 2;
       }},
      {"other inputs",
       [](auto &, auto &entry) {
         entry.training->evaluation = std::make_unique<fb::EntryT>();
       }},
      {"scatter's operands",
       [](auto &, auto &entry) { entry.calls[0]->op.Set(fb::ScatterAddT()); }},
      {"each micro-batch",
       [](auto &table, auto &entry) {
         table.microbatches = 2;
         entry.calls[2]->op.Set(fb::CollectT());
       }},
      {"number of operands",
       [](auto &, auto &entry) {
         entry.calls[0]->op.Set(fb::AttentionBackwardT());
       }},
  };
  EXPECT_NO_THROW(
      openingChanged([](auto &, auto &) {}, &TwoLayers::addTraining)());
  for (auto [complaint, change] : cases)
    EXPECT_THAT(openingChanged(change, &TwoLayers::addTraining),
                failsWith("malformed", complaint));
}

TEST_F(Artifact, RefusesStagesThatContradictEachOther) {
  const Contradictions cases = {
      {"number of stages", [](auto &table, auto &) { table.stages = 0; }},
      {"number of stages", [](auto &table, auto &) { table.stages = 3; }},
      {"stage that exists",
       [](auto &, auto &entry) { entry.calls[1]->op.AsSend()->stage = 2; }},
      {"do not pair up", [](auto &, auto &entry) { entry.calls.pop_back(); }},
      {"do not pair up",
       [](auto &, auto &entry) { --entry.calls[1]->inputs[0]->shape[0]; }},
      {"do not pair up",
       [](auto &, auto &entry) {
         entry.tasks = {{0, 2, 0, 0, {}}, {1, 2, 0, 0, {}}};
       }},
      {"outside its calls or micro-batches",
       [](auto &, auto &entry) { entry.tasks = {{0, 2, 1, 0, {}}}; }},
      {"stage 1: its inputs",
       [](auto &, auto &entry) { entry.inputs.clear(); }},
      {"only the last stage",
       [](auto &, auto &entry) {
         entry.outputs.swap(entry.later_stages[0]->outputs);
       }},
      {"weight of another stage",
       [](auto &, auto &entry) {
         entry.later_stages[0]->calls.push_back(
             std::make_unique<fb::CallT>(*entry.calls[0]));
       }},
      {"no slot",
       [](auto &, auto &entry) { entry.calls[0]->outputs[0]->slots = 0; }},
      {"one slot",
       [](auto &, auto &entry) { entry.inputs[0]->view->slots = 2; }},
      {"ends outside",
       [](auto &, auto &entry) {
         entry.calls[0]->outputs[0]->slots = 4;
         entry.calls[0]->outputs[0]->slot_bytes = 1024;
       }},
  };
  for (auto [complaint, change] : cases)
    EXPECT_THAT(openingChanged(change, &TwoLayers::splitIntoStages),
                failsWith("malformed", complaint));
}

TEST_F(Artifact, AFailedWriteKeepsTheOldFile) {
  ArtifactWriter writer(file);
  writer.addBlob(8, [](const Sink &) { throw std::runtime_error("no data"); });
  fb::ArtifactT table = TwoLayers(1, 1).table;
  EXPECT_THAT([&] { writer.write(table); }, failsWith("no data"));
  EXPECT_EQ(readFile(file), bytes);
  EXPECT_THAT(fileNames(), ElementsAre("model.hpc"));
}

TEST(Grid, OrdersAGroupByItsAxesAsListed) {
  RankGrid grid({2, 3, 2});
  EXPECT_THAT(grid.coordinates(9), ElementsAre(1, 1, 1));
  EXPECT_THAT(grid.group(std::array{1}, 9), ElementsAre(7, 9, 11));
  EXPECT_THAT(grid.group(std::array{2, 0}, 9), ElementsAre(2, 8, 3, 9));
}

TEST(Grid, LeavesLateRanksOnlyPadding) {
  fb::WeightT weight;
  weight.offsets = {10};
  weight.sizes = {5};
  weight.sharding.push_back(std::make_unique<fb::DimShardingT>());
  weight.sharding[0]->axes = {0};
  Shard third = RankGrid({4}).shardOf(weight, 2);
  EXPECT_THAT(third.offsets, ElementsAre(14));
  EXPECT_THAT(third.sizes, ElementsAre(1));
  EXPECT_THAT(third.shape, ElementsAre(2));
  EXPECT_THAT(RankGrid({4}).shardOf(weight, 3).sizes, ElementsAre(0));
}

} // namespace
} // namespace hpc::test
