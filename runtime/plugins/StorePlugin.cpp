// c10d's TCPStore, which torchrun provides for its ranks to meet through.
#include "runtime/support/Signals.h"
#include "runtime/transport/KeyValueStore.h"

#include <c10/util/Logging.h>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <future>
#include <thread>

namespace hpc {
namespace {

using Clock = std::chrono::steady_clock;

std::vector<uint8_t> toOctets(std::string_view text) {
  return {text.begin(), text.end()};
}

template <typename Value>
bool isReady(const std::future<Value> &future) {
  return future.wait_for(Clock::duration()) == std::future_status::ready;
}

/// A socket to a lost host can block for many minutes, so each call runs on a
/// thread that can be left behind.
class TcpStore final : public KeyValueStore {
public:
  explicit TcpStore(const StoreAddress &address)
      : name(fmt::format("torchrun's store at {}:{}", address.host,
                         address.port)),
        // c10d counts milliseconds in an int.
        timeout(std::min(address.timeoutSeconds, 1e6)) {
    c10d::TCPStoreOptions options;
    options.port = address.port;
    options.isServer = address.serves;
    options.multiTenant = true;
    options.waitWorkers = false;
    // Ours comes first, and has the better message.
    options.timeout = std::chrono::ceil<std::chrono::milliseconds>(
        timeout + std::chrono::seconds(10));
    call([host = address.host, options](Client &client) {
      client.emplace(host, options);
    });
  }

  void set(const std::string &key, std::string_view value) override {
    call([key, bytes = toOctets(value)](Client &client) {
      client->set(key, bytes);
    });
  }

  void append(const std::string &key, std::string_view value) override {
    call([key, bytes = toOctets(value)](Client &client) {
      client->append(key, bytes);
    });
  }

  int64_t add(const std::string &key, int64_t amount) override {
    return call([=](Client &client) { return client->add(key, amount); });
  }

  void pulse(const std::string &counter, const std::string &watched) override {
    if (!isReady(latest))
      return;
    lastWatched();
    watching = start([=](Client &client) -> std::optional<std::string> {
      client->add(counter, 1);
      if (!client->check({watched}))
        return std::nullopt;
      return client->get_to_str(watched);
    });
  }

  std::optional<std::string> lastWatched() override {
    try {
      if (watching.valid() && isReady(watching))
        watchedValue = watching.get();
    } catch (const std::exception &) {
      // The server has gone since, which the next call will report.
      return watchedValue;
    }
    return watchedValue;
  }

  void remove(const std::string &key) override {
    call([=](Client &client) { client->deleteKey(key); });
  }

  bool has(const std::vector<std::string> &keys) override {
    return call([=](Client &client) { return client->check(keys); });
  }

  std::vector<std::string> get(const std::vector<std::string> &keys) override {
    std::vector<std::string> values;
    for (const std::vector<uint8_t> &bytes :
         call([=](Client &client) { return client->multiGet(keys); }))
      values.emplace_back(bytes.begin(), bytes.end());
    return values;
  }

private:
  using Client = std::optional<c10d::TCPStore>;

  template <typename Request>
  std::future<std::invoke_result_t<Request, Client &>> start(Request request) {
    std::packaged_task<std::invoke_result_t<Request, Client &>(Client &)> task(
        std::move(request));
    auto result = task.get_future();
    std::promise<void> ended;
    latest = ended.get_future();
    latestStart = Clock::now();
    // Inherited by the thread, so that no handler interrupts its socket.
    BlockedSignals blocked(terminationSignals);
    std::thread([client = client, task = std::move(task),
                 ended = std::move(ended)]() mutable {
      task(*client);
      ended.set_value();
    }).detach();
    return result;
  }

  void awaitLatest() const {
    // The second wait is for a job that was suspended during the first.
    if (latest.valid() &&
        latest.wait_until(latestStart + timeout) != std::future_status::ready &&
        latest.wait_for(std::chrono::seconds(1)) != std::future_status::ready)
      throw StoreLost("{} has not answered for {} s", name, timeout.count());
  }

  template <typename Request>
  std::invoke_result_t<Request, Client &> call(Request request) {
    awaitLatest();
    auto result = start(std::move(request));
    awaitLatest();
    try {
      return result.get();
    } catch (const std::exception &error) {
      // The other lines are a backtrace.
      std::string_view message = error.what();
      throw StoreLost("{} failed: {}", name,
                      message.substr(0, message.find('\n')));
    }
  }

  std::string name;
  std::chrono::duration<double> timeout;
  std::shared_ptr<Client> client = std::make_shared<Client>();
  /// Ready once the latest request has ended.
  std::future<void> latest;
  Clock::time_point latestStart;
  std::future<std::optional<std::string>> watching;
  std::optional<std::string> watchedValue;
};

} // namespace
} // namespace hpc

hpc::KeyValueStore *hpcOpenStore(const hpc::StoreAddress &address) {
  // Or else c10d adds a backtrace to each lost connection that we report.
  setenv("TORCH_CPP_LOG_LEVEL", "ERROR", /*replace=*/0);
  c10::initLogging();
  return new hpc::TcpStore(address);
}
