#include "runtime/driver/Run.h"
#include "runtime/driver/FindWeights.h"
#include "runtime/driver/Job.h"
#include "runtime/executor/Executor.h"
#include "runtime/launcher/Launcher.h"
#include "runtime/support/Shape.h"
#include "runtime/transport/SharedMemory.h"
#include "test/runtime/Fixtures.h"

#include <cmath>

namespace hpc::test {
namespace {

class Running : public InFolder {
protected:
  Running() { saveFloats(path("in"), {{"x", model.x}}); }

  auto running() {
    return [&] { runArtifact(options); };
  }

  void expectRightResult() {
    runArtifact(options);
    Floats y = loadFloats(path("out"), "y");
    EXPECT_EQ(y.shape, model.expected().shape);
    EXPECT_EQ(y.values, model.expected().values);
  }

  void useWeights(const std::map<std::string, Floats> &weights,
                  fb::DType storedAs = fb::DType::F32) {
    model.write(options.artifact, /*external=*/true);
    options.weights = path("weights");
    saveFloats(path("weights"), weights, storedAs);
  }

  TwoLayers model{2, 3};
  RunOptions options{
      .artifact = path("model"), .inputs = path("in"), .outputs = path("out")};
};

TEST_F(Running, GivesWholeUnpaddedOutputsOnAnyMesh) {
  for (bool packed : {false, true}) {
    for (auto [dp, tp] : {std::pair(1, 1), {1, 2}, {2, 3}, {4, 1}, {1, 6}}) {
      SCOPED_TRACE(testing::Message() << dp << " x " << tp << ", " << packed);
      TwoLayers(dp, tp, packed).write(options.artifact);
      expectRightResult();
    }
  }
}

TEST_F(Running, PassesValuesBetweenStages) {
  model.splitIntoStages();
  model.write(options.artifact);
  expectRightResult();
}

TEST_F(Running, LetsForkedRanksDeliverOneByOne) {
  static_assert(std::is_move_assignable_v<StopRequest>);
  model.splitIntoStages();
  model.write(options.artifact);
  ArtifactFile artifact(options.artifact);
  Feed feed(options, artifact);
  Job job(options, artifact, feed, {});
  job.launch([&](int index) {
    JobRank rank(job, index);
    feed.bind(rank.executor.stage(), rank.executor, index)(/*step=*/1);
    rank.start();
    rank.executor.step();
    if (job.grid.stageOf(index) == 1)
      std::as_const(rank).deliverOutputs();
  });
  job.conclude();
  EXPECT_EQ(loadFloats(path("out"), "y").values, model.expected().values);
}

TEST_F(Running, NoticesReplicasThatDrift) {
  TwoLayers trained(2, 1, /*packed=*/false);
  trained.addTraining();
  trained.write(options.artifact);
  EXPECT_NO_THROW(running()());
  // The input differs between the replicas, and is no gradient that they share.
  trained.table.entries[0]->calls.back()->inputs[0]->offset = 0;
  trained.write(options.artifact);
  EXPECT_THAT(running(), failsWith("copies of 'net.up.weight'"));
}

TEST_F(Running, RunsFormatVersion1) {
  // Fields at their defaults are not written, so this table is one of
  // version 1.
  model.write(options.artifact);
  setFormatVersion(options.artifact, 1);
  expectRightResult();
}

TEST_F(Running, TakesWeightsByAnyAliasAndInAnyFloatType) {
  for (fb::DType dtype : {fb::DType::BF16, fb::DType::F16, fb::DType::F64}) {
    useWeights({{"net.tied.weight", model.up}, {"net.down.weight", model.down}},
               dtype);
    expectRightResult();
  }
}

TEST_F(Running, TakesWeightsWithAPrefixDroppedOrAdded) {
  useWeights({{"up.weight", model.up}, {"down.weight", model.down}});
  expectRightResult();
  useWeights(
      {{"base.net.up.weight", model.up}, {"base.net.down.weight", model.down}});
  expectRightResult();
}

TEST_F(Running, NeverTakesAMissingWeightFromAnotherModule) {
  useWeights({{"net.up.weight", model.up}, {"weight", model.down}});
  EXPECT_THAT(running(), failsWith("'net.down.weight' is missing"));
}

TEST_F(Running, ListsEveryWeightThatDoesNotFit) {
  useWeights({{"net.down.weight", model.up}});
  EXPECT_THAT(
      running(),
      failsWith("'net.up.weight' or 'net.tied.weight' is missing",
                "'net.down.weight' is f32[7, 11]; expected f32[7, 13]"));
}

TEST_F(Running, TakesEachRoleFromItsOwnPlace) {
  options.weights = path("weights");
  Floats other = Floats::counting(model.down.shape, 99);
  model.table.tensors[0]->role = fb::Role::Buffer;
  model.table.tensors[1]->role = fb::Role::Constant;
  model.write(options.artifact);
  saveFloats(path("weights"), {{"net.down.weight", other}});
  expectRightResult();

  model.table.tensors[1]->role = fb::Role::Buffer;
  model.write(options.artifact);
  model.down = other;
  expectRightResult();
}

TEST_F(Running, CheckSeesOneWrongValueInAnyShard) {
  model.write(options.artifact);
  options.check = path("reference");
  saveFloats(path("reference"), {{"y", model.expected()}});
  EXPECT_NO_THROW(running()());
  for (size_t index : {size_t{0}, model.expected().values.size() - 1}) {
    for (float error : {10.0F, NAN, INFINITY}) {
      Floats wrong = model.expected();
      wrong.values[index] += error;
      saveFloats(path("reference"), {{"y", wrong}});
      EXPECT_THAT(running(), failsWith("do not match", "'y'"));
    }
  }
}

TEST_F(Running, RefusesAPlanThatCannotFitInMemory) {
  model.table.entries[0]->arena_bytes = uint64_t{1} << 50;
  model.write(options.artifact);
  EXPECT_THAT(running(), failsWith("needs 6.0 PiB", "available"));
}

TEST_F(Running, CountsTheMomentsAsMemory) {
  TwoLayers trained(1, 1, /*packed=*/false);
  trained.addTraining();
  trained.table.entries[0]->arena_bytes = uint64_t{1} << 50;
  trained.write(options.artifact);
  EXPECT_THAT(running(), failsWith("616 B of optimizer state", "--recompute"));
}

class Executing : public InFolder {
protected:
  /// Runs `body` in a rank, as this process forks and must not start threads.
  void expectOfExecutor(const std::function<bool(Executor &)> &body) {
    model.write(path("model"));
    ArtifactFile artifact(path("model"));
    TensorSources sources = findWeights(artifact, entry, std::nullopt);
    Staging staging(1);
    SharedArray<bool> holds(1);
    launchRanks(CpuPlan::forThisHost(1, 1), std::chrono::seconds(60), [&](int) {
      auto transport =
          createSharedMemoryTransport(staging, RankGrid({1, 1}), 0, {});
      Executor executor(artifact, entry, 0, 1, sources, *transport);
      std::ranges::copy(model.x.values, floatsOf(executor, input).begin());
      holds[0] = body(executor);
    });
    EXPECT_TRUE(holds[0]);
  }

  static std::span<float> floatsOf(Executor &executor, const fb::PortT &port) {
    return {reinterpret_cast<float *>(executor.dataOf(port)),
            static_cast<size_t>(elementCount(port.shape))};
  }

  TwoLayers model{1, 1};
  fb::EntryT &entry = *model.table.entries[0];
  fb::PortT &input = *entry.inputs[0];
  fb::PortT &output = *entry.outputs[0];
};

TEST_F(Executing, PoisonsAllButTheInputs) {
  expectOfExecutor([&](Executor &executor) {
    executor.poison();
    return std::ranges::equal(floatsOf(executor, input), model.x.values) &&
           std::ranges::all_of(floatsOf(executor, output),
                               [](float value) { return std::isnan(value); });
  });
}

TEST_F(Executing, ReachesOffsetsBeyond4GiB) {
  // Cut to 32 bits, the output would land on the input.
  uint64_t shift = (uint64_t{1} << 32) - output.view->offset;
  entry.arena_bytes += shift;
  entry.calls[2]->outputs[0]->offset += shift;
  output.view->offset += shift;
  expectOfExecutor([&](Executor &executor) {
    executor.step();
    return std::ranges::equal(floatsOf(executor, input), model.x.values) &&
           std::ranges::equal(floatsOf(executor, output),
                              model.expected().values);
  });
}

} // namespace
} // namespace hpc::test
