#include "test/runtime/experts/ExchangeCases.h"

#include "runtime/experts/RankExperts.h"
#include "runtime/kernels/ExpertExchange.h"
#include "runtime/support/Error.h"

#include <fstream>
#include <future>
#include <sys/resource.h>
#include <unistd.h>

namespace hpc::test {
namespace {

/// The expert of a sender's slot.
using Routing = std::function<int64_t(int sender, int64_t slot)>;

struct ExchangeSetup {
  std::vector<int> axes = {0, 1};
  fb::Dispatch dispatch = fb::Dispatch::Push;
  bool backward = false;
  int64_t tokens = 300, hidden = 3, ownExperts = 2;
  double factor = 1.25, growth = 1.25;
  int tileRows = 128, layer = 0;
  bool hasTwoThreads = true;
};

void expectEqual(int64_t actual, int64_t expected, std::string_view what) {
  if (actual != expected)
    throw Error("{} is {}, not {}", what, actual, expected);
}

/// Plays the kernel's part. Every word of a row says where it is from, and an
/// expert adds its number to that.
class ExchangeDriver {
public:
  ExchangeDriver(const Rank &rank, RankExperts &experts, ExchangeSetup given)
      : rank(rank), setup(std::move(given)),
        group(rank.grid.group(setup.axes, rank.index)),
        self(std::ranges::find(group, rank.index) - group.begin()),
        x(setup.tokens * setup.hidden), dy(x.size()), weights(slots()),
        ids(slots()) {
    ExpertCall call;
    call.options.axes = setup.axes;
    call.options.dispatch = setup.dispatch;
    call.options.capacity_factor = setup.factor;
    call.options.capacity_growth = setup.growth;
    call.options.dispatch_rows = setup.tileRows;
    call.options.layer = setup.layer;
    call.backward = setup.backward;
    call.x = {x.data(), fb::DType::F32, {setup.tokens, setup.hidden}};
    call.dy.data = dy.data();
    call.weights.data = weights.data();
    call.ids = {ids.data(), fb::DType::I64, {setup.tokens, topK}};
    call.experts.gate.shape = {setup.ownExperts};
    exchange = experts.createExchange(call, "the test's exchange");
    experts.poison();
  }

  void run(
      const Routing &routing,
      const std::function<void()> &afterDispatch = [] {}) {
    ++runs;
    for (int64_t slot = 0; slot < slots(); ++slot) {
      ids[slot] = routing(self, slot);
      weights[slot] = static_cast<float>(slot);
    }
    for (int64_t i = 0; i < std::ssize(x); ++i)
      dy[i] = -(x[i] = wordOf(self, i / setup.hidden * topK, i % setup.hidden));
    ExpertTraffic traffic = exchange->dispatch(
        [&](int64_t count, const auto &task) { forEach(count, task); });
    uint64_t sentBefore = rank.transport.bytesSent();
    afterDispatch();
    int64_t foreignRows = compute(routing, traffic);
    combine(traffic);
    exchange->close();

    int64_t sentRows = std::ranges::count_if(ids, [&](int64_t id) {
      return id >= 0 && id / setup.ownExperts != self;
    });
    int64_t words = setup.hidden + setup.backward;
    expectEqual(rank.transport.bytesSent() - sentBefore,
                4 * (foreignRows * words +
                     sentRows * (words + setup.backward * setup.hidden)),
                "the count of bytes");
  }

private:
  static constexpr int64_t topK = 2, pieceRows = 50;

  struct Origin {
    int64_t expert;
    int sender;
    int64_t slot;
  };

  [[nodiscard]] int64_t slots() const { return setup.tokens * topK; }
  [[nodiscard]] int32_t wordOf(int sender, int64_t slot, int64_t column) const {
    return ((slot / topK * 4 + group[sender]) * 16 + runs) * 64 + column;
  }

  /// Each two neighbouring tasks are swapped, so they end out of order.
  void forEach(int64_t count, const std::function<void(int64_t)> &task) const {
    std::atomic<int64_t> next = 0;
    auto work = [&] {
      for (int64_t i = next++; i < count; i = next++)
        task((i ^ 1) < count ? i ^ 1 : i);
    };
    auto other = std::async(
        setup.hasTwoThreads ? std::launch::async : std::launch::deferred, work);
    work();
    other.get();
  }

  void computeRow(const OwnedRow &row, Origin origin) const {
    for (int64_t i = 0; i < setup.hidden; ++i) {
      int32_t word = wordOf(origin.sender, origin.slot, i);
      expectEqual(reinterpret_cast<const int32_t *>(row.x)[i], word, "x");
      if (setup.backward)
        expectEqual(reinterpret_cast<const int32_t *>(row.dy)[i], -word, "dy");
      reinterpret_cast<int32_t *>(row.result)[i] = word + origin.expert;
    }
    if (setup.backward) {
      expectEqual(std::lround(*row.weight), origin.slot, "a weight");
      *row.dWeight = static_cast<float>(origin.slot + origin.expert);
    }
  }

  /// Returns how many rows are from other ranks.
  int64_t compute(const Routing &routing, const ExpertTraffic &traffic) {
    std::vector<Origin> origins;
    std::vector<int64_t> cuts = {0};
    for (int64_t own = 0; own < setup.ownExperts; ++own) {
      int64_t expert = self * setup.ownExperts + own;
      for (int sender = 0; sender < std::ssize(group); ++sender)
        for (int64_t slot = 0; slot < slots(); ++slot)
          if (routing(sender, slot) == expert)
            origins.push_back({expert, sender, slot});
      expectEqual(traffic.starts[own + 1], std::ssize(origins), "a start");
      while (cuts.back() < std::ssize(origins))
        cuts.push_back(
            std::min<int64_t>(cuts.back() + pieceRows, std::ssize(origins)));
    }
    forEach(std::ssize(cuts) - 1, [&](int64_t piece) {
      exchange->awaitRows(cuts[piece], cuts[piece + 1]);
      for (int64_t row = cuts[piece]; row < cuts[piece + 1]; ++row)
        computeRow(traffic.owned[row], origins[row]);
      exchange->makeProgress();
      exchange->finishRows(cuts[piece], cuts[piece + 1]);
    });
    return std::ranges::count_if(
        origins, [&](const Origin &origin) { return origin.sender != self; });
  }

  void combine(const ExpertTraffic &traffic) {
    forEach(slots(), [&](int64_t slot) {
      exchange->awaitResults(slot, slot + 1);
      ReturnedRow row = traffic.returned[slot];
      expectEqual(row.result != nullptr, ids[slot] >= 0, "a slot's presence");
      for (int64_t i = 0; row.result && i < setup.hidden; ++i)
        expectEqual(reinterpret_cast<const int32_t *>(row.result)[i],
                    wordOf(self, slot, i) + ids[slot], "a result");
      if (row.result && setup.backward)
        expectEqual(std::lround(*row.dWeight), slot + ids[slot], "a gradient");
    });
  }

  const Rank &rank;
  ExchangeSetup setup;
  std::vector<int> group;
  int self;
  int runs = 0;
  std::vector<int32_t> x, dy;
  std::vector<float> weights;
  std::vector<int64_t> ids;
  std::shared_ptr<ExpertExchange> exchange;
};

std::vector<Routing> routingsOver(int64_t experts) {
  auto scattered = [](int sender, int64_t slot) {
    return static_cast<uint32_t>((slot * 7 + sender) * 2654435761U) >> 16;
  };
  return {[=](int, int64_t slot) { return slot % experts; },
          // Skewed, with empty slots.
          [=](int sender, int64_t slot) {
            int64_t draw = scattered(sender, slot) % 100;
            return draw * draw * (experts + 1) / 10'000 - 1;
          },
          [](int, int64_t) { return -1; },
          // The first member receives nothing, and the second sends nothing.
          [=](int sender, int64_t slot) {
            return sender == 1 ? -1
                               : 2 + scattered(sender, slot) % (experts - 2);
          },
          [=](int, int64_t) { return experts - 1; },
          [=](int sender, int64_t slot) {
            return scattered(sender, slot) % experts;
          }};
}

/// Of four members with `slots` each, the last receives `rows`.
Routing withNeed(int64_t rows, int64_t slots) {
  return [=](int sender, int64_t slot) {
    return sender * slots + slot < rows ? 7 : -1;
  };
}

/// While it lasts, the process can map only so much more.
class AddressSpaceLimit {
public:
  explicit AddressSpaceLimit(uint64_t moreBytes) {
    getrlimit(RLIMIT_AS, &before);
    uint64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    rlimit lower{pages * getpagesize() + moreBytes, before.rlim_max};
    setrlimit(RLIMIT_AS, &lower);
  }
  ~AddressSpaceLimit() { setrlimit(RLIMIT_AS, &before); }

private:
  rlimit before{};
};

void expectNoMemory(ExchangeDriver &driver, const Routing &routing,
                    std::string_view expected) {
  std::string message = "no error";
  try {
    driver.run(routing);
  } catch (const Error &error) {
    message = error.what();
  }
  if (!message.starts_with("out of memory in the test's exchange") ||
      message.find(expected) == std::string::npos)
    throw Error("expected a lack of memory, and got: {}", message);
}

} // namespace

void checkRoutings(const Rank &rank) {
  for (const auto &axes : {std::vector{1, 0}, std::vector{0}})
    for (fb::Dispatch dispatch : {fb::Dispatch::Push, fb::Dispatch::Pull}) {
      RankExperts experts(rank.grid, rank.index, rank.transport);
      // They share their memory, and each cuts it up otherwise.
      ExchangeDriver forward(rank, experts, {axes, dispatch});
      ExchangeDriver backward(rank, experts, {axes, dispatch, true});
      ExchangeDriver other(rank, experts,
                           {.axes = axes,
                            .dispatch = dispatch,
                            .tokens = 170,
                            .hidden = 600,
                            .tileRows = 256,
                            .layer = 1});
      for (const Routing &routing : routingsOver(2 * rank.grid.groupSize(axes)))
        for (ExchangeDriver *driver : {&forward, &other, &backward})
          driver->run(routing);
    }
}

void checkGrowth(const Rank &rank) {
  RankExperts experts(rank.grid, rank.index, rank.transport);
  ExchangeDriver first(rank, experts, {.tokens = 1024});
  ExchangeDriver second(rank, experts, {.tokens = 1024, .layer = 1});
  auto expect = [&](ExchangeDriver &layer, int64_t need, int64_t capacity,
                    int64_t growths) {
    layer.run(withNeed(need, 2048));
    expectEqual(experts.largestCapacity(), capacity, "the capacity");
    expectEqual(experts.growths(), growths, "the count of growths");
  };
  expect(first, 2560, 2560, 0);
  expect(first, 2600, 3200, 1);
  expect(first, 1, 3200, 1);
  expect(second, 2561, 3200, 2);
  expect(second, 8192, 8192, 3);
  expect(first, 3200, 8192, 3);
}

void checkScarceMemory(const Rank &rank) {
  RankExperts experts(rank.grid, rank.index, rank.transport);
  // 256 rows take 16 MiB, and a rank may map those of all four.
  ExchangeDriver driver(rank, experts,
                        {.tokens = 128,
                         .hidden = 16 << 10,
                         .factor = 1,
                         .growth = 4,
                         .hasTwoThreads = false});
  driver.run(withNeed(1, 256));
  std::optional<AddressSpaceLimit> limit;
  if (rank.index == 2)
    limit.emplace(40 << 20);
  driver.run(withNeed(257, 256));
  expectEqual(experts.largestCapacity(), 384, "the capacity");
  expectNoMemory(driver, withNeed(1000, 256),
                 "rank 3 is to receive 1000 rows, and a buffer for 1024 takes "
                 "64.0 MiB");
}

void exchangeWithLateOwner(const Rank &rank,
                           const std::function<void()> &stall) {
  RankExperts experts(rank.grid, rank.index, rank.transport);
  ExchangeDriver(rank, experts, {})
      .run([](int, int64_t) { return 7; }, rank.index == 3 ? stall : [] {});
}

} // namespace hpc::test
