#include "test/runtime/Fixtures.h"

#include "runtime/artifact/Container.h"
#include "runtime/artifact/Writer.h"
#include "runtime/io/Shard.h"
#include "runtime/support/Elements.h"
#include "runtime/support/Shape.h"

#include <fcntl.h>
#include <random>

namespace fs = std::filesystem;

namespace hpc::test {
namespace {

using Dims = std::vector<int64_t>;
constexpr int dpAxis = 0;
constexpr int tpAxis = 1;

template <typename T>
T &appendTo(std::vector<std::unique_ptr<T>> &list) {
  return *list.emplace_back(std::make_unique<T>());
}

fb::ViewT arenaView(uint64_t offset, const Dims &shape) {
  fb::ViewT view;
  view.offset = offset;
  view.shape = shape;
  view.strides = rowMajorStrides(shape);
  return view;
}

template <typename Sharded>
void shardRows(Sharded &matrix, int axis) {
  appendTo(matrix.sharding).axes = {axis};
  appendTo(matrix.sharding);
}

void addPort(std::vector<std::unique_ptr<fb::PortT>> &ports, const char *name,
             const Dims &shape, const fb::ViewT &view) {
  fb::PortT &port = appendTo(ports);
  port.name = name;
  port.shape = shape;
  port.view = std::make_unique<fb::ViewT>(view);
  shardRows(port, dpAxis);
}

fb::ViewT addWeight(fb::ArtifactT &table, std::vector<std::string> names,
                    const Dims &shape, bool packed) {
  fb::ViewT view =
      arenaView(0, {ceilDiv(shape[0], table.mesh[tpAxis]->size), shape[1]});
  view.space = fb::Space::Weight;
  view.weight = static_cast<int>(table.weights.size());
  fb::StoredTensorT &tensor = appendTo(table.tensors);
  tensor.names = std::move(names);
  tensor.shape = shape;
  fb::WeightT &weight = appendTo(table.weights);
  weight.tensor = view.weight;
  weight.offsets = {0, 0};
  weight.sizes = shape;
  weight.packable = packed;
  shardRows(weight, tpAxis);
  return view;
}

template <typename Op>
void addCall(fb::EntryT &entry, Op op, const std::vector<fb::ViewT> &inputs,
             const fb::ViewT &output) {
  fb::CallT &call = appendTo(entry.calls);
  call.op.Set(std::move(op));
  for (const fb::ViewT &input : inputs)
    appendTo(call.inputs) = input;
  appendTo(call.outputs) = output;
}

} // namespace

InFolder::InFolder()
    : folder(fs::temp_directory_path() /
             fmt::format("hpc-test-{:x}", std::random_device()())) {
  fs::create_directory(folder);
}

InFolder::~InFolder() { fs::remove_all(folder); }

std::vector<std::string> InFolder::fileNames() const {
  std::vector<std::string> names;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder))
    names.push_back(entry.path().filename());
  return names;
}

std::string readFile(const std::string &path) {
  File file = File::openForReading(path);
  return file.readText(0, file.size());
}

void setFormatVersion(const std::string &path, uint64_t version) {
  File file = File::openForWriting(path, O_RDWR);
  ContainerHeader header;
  auto bytes = std::as_writable_bytes(std::span(&header, 1));
  file.read(0, bytes);
  header.version = version;
  header.headerChecksum = header.computeChecksum();
  file.write(0, bytes);
}

Floats Floats::counting(std::vector<int64_t> shape, int seed) {
  std::vector<float> values(elementCount(shape));
  std::mt19937 random(seed);
  for (float &value : values)
    value = static_cast<float>(random() % 15) - 7;
  return {std::move(shape), std::move(values)};
}

void saveFloats(const std::string &path,
                const std::map<std::string, Floats> &tensors,
                fb::DType storedAs) {
  TensorInfos layout;
  for (const auto &[name, tensor] : tensors)
    layout[name] = {storedAs, tensor.shape};
  AtomicFile file(path);
  file.append(layOutSafetensors(layout));
  for (const auto &[name, tensor] : tensors) {
    std::vector<std::byte> bytes(byteCount(storedAs, tensor.shape));
    element::convert(fb::DType::F32, tensor.values.data(), storedAs,
                     bytes.data(), std::ssize(tensor.values));
    file.file().write(layout[name].offset, bytes);
  }
  file.commit();
}

Floats loadFloats(const std::string &path, const std::string &name) {
  SafetensorsFile file(path);
  const TensorInfo &info = file.tensors().at(name);
  Floats tensor{info.shape, std::vector<float>(elementCount(info.shape))};
  readElements({&file.file(), info}, 0, std::ssize(tensor.values),
               fb::DType::F32, tensor.values.data());
  return tensor;
}

TwoLayers::TwoLayers(int dp, int tp, bool packed) {
  table.device = "cpu";
  table.arch = "avx2";
  table.plan = "{}";
  for (auto [name, size] : {std::pair("dp", dp), std::pair("tp", tp)}) {
    fb::MeshAxisT &axis = appendTo(table.mesh);
    axis.name = name;
    axis.size = size;
  }
  fb::ViewT upView =
      addWeight(table, {"net.up.weight", "net.tied.weight"}, up.shape, packed);
  std::swap(upView.shape[0], upView.shape[1]);
  std::swap(upView.strides[0], upView.strides[1]);
  fb::ViewT downView =
      addWeight(table, {"net.down.weight"}, down.shape, packed);

  constexpr uint64_t slot = 1024;
  int64_t rows = ceilDiv(x.shape[0], dp);
  fb::ViewT input = arenaView(0, {rows, x.shape[1]});
  fb::ViewT hidden = arenaView(slot, {rows, downView.shape[0]});
  fb::ViewT partial = arenaView(2 * slot, {rows, down.shape[1]});
  fb::ViewT output = arenaView(3 * slot, partial.shape);
  fb::CollectiveT sum;
  sum.kind = fb::CollectiveKind::AllReduce;
  sum.axes = {tpAxis};

  fb::EntryT &entry = appendTo(table.entries);
  entry.arena_bytes = output.offset + byteCount(output.dtype, output.shape);
  addPort(entry.inputs, "x", x.shape, input);
  addPort(entry.outputs, "y", {x.shape[0], down.shape[1]}, output);
  addCall(entry, fb::MatmulT(), {input, upView}, hidden);
  addCall(entry, fb::MatmulT(), {hidden, downView}, partial);
  addCall(entry, sum, {partial}, output);
}

void TwoLayers::addTraining() {
  fb::EntryT &entry = *table.entries[0];
  Dims shard = {ceilDiv(up.shape[0], table.mesh[tpAxis]->size), up.shape[1]};
  fb::ViewT scalar = arenaView(entry.arena_bytes, {});
  fb::ViewT gradient = arenaView(scalar.offset + sizeof(float), shard);
  entry.arena_bytes = gradient.offset + byteCount(gradient.dtype, shard);
  fb::ViewT weight = arenaView(0, shard);
  weight.space = fb::Space::Weight;
  weight.weight = 0;
  addCall(entry, fb::UpdateT(), {gradient, scalar, scalar}, weight);
  entry.training = std::make_unique<fb::TrainingT>();
  entry.training->loss = std::make_unique<fb::ViewT>(scalar);
  entry.training->gradient_norm = std::make_unique<fb::ViewT>(scalar);
}

void TwoLayers::splitIntoStages() {
  fb::EntryT &first = *table.entries[0];
  auto second = std::make_unique<fb::EntryT>(first);
  fb::ViewT hidden = *first.calls[0]->outputs[0];
  first.outputs.clear();
  first.calls.resize(1);
  fb::CallT &send = appendTo(first.calls);
  send.op.Set(fb::SendT{.stage = 1});
  appendTo(send.inputs) = hidden;
  second->calls[0]->op.Set(fb::ReceiveT{.stage = 0});
  second->calls[0]->inputs.clear();
  first.later_stages.push_back(std::move(second));
  table.stages = 2;
}

void TwoLayers::write(const std::string &path, bool external) {
  ArtifactWriter writer(path);
  for (int i = 0; i < 2 && !external; ++i) {
    auto bytes = std::as_bytes(std::span((i == 0 ? up : down).values));
    table.tensors[i]->blob =
        writer.addBlob(bytes.size(), [=](const Sink &sink) { sink(bytes); });
  }
  writer.write(table);
  writer.commit();
}

Floats TwoLayers::expected() const {
  int64_t rows = x.shape[0];
  int64_t inner = x.shape[1];
  int64_t columns = down.shape[1];
  Floats y{{rows, columns}, std::vector<float>(rows * columns)};
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t hidden = 0; hidden < up.shape[0]; ++hidden)
      for (int64_t k = 0; k < inner; ++k)
        for (int64_t column = 0; column < columns; ++column)
          y.values[row * columns + column] +=
              x.values[row * inner + k] * up.values[hidden * inner + k] *
              down.values[hidden * columns + column];
  return y;
}

} // namespace hpc::test
