#pragma once

#include "compiler/import/Tracer.h"

#include <list>
#include <unordered_map>

namespace torch::jit {
struct Block;
struct Function;
struct Node;
struct Value;
} // namespace torch::jit

namespace hpc::importer {

/// The path of each submodule; the first, if it has several.
using ModulePaths = std::map<const c10::ivalue::Object *, std::string>;

/// Runs TorchScript. Unlike LibTorch's interpreter it does not optimize, knows
/// the path of the module that it is in, and leaves the model unchanged.
class ScriptInterpreter {
public:
  ScriptInterpreter(Tracer &tracer, const Weights &weights,
                    const ModulePaths &paths)
      : tracer(tracer), weights(weights), paths(paths) {}
  ScriptInterpreter(const ScriptInterpreter &) = delete;
  ScriptInterpreter &operator=(const ScriptInterpreter &) = delete;
  ~ScriptInterpreter();

  /// Nothing if the run had to stop, which the tracer has then been told.
  std::optional<IValue> run(torch::jit::Function &function,
                            const std::vector<IValue> &arguments);

private:
  using Stack = std::vector<IValue>;
  struct Frame {
    Site site;
    std::unordered_map<const torch::jit::Value *, IValue> values;
  };

  /// A module's attribute, as this run sees it.
  struct Attribute {
    IValue value;
    /// All that was in it when it was first read.
    Stack contents;
  };

  IValue call(torch::jit::Function &function, const Stack &arguments);
  Stack runBlock(torch::jit::Block *block, const Stack &arguments,
                 Frame &frame);
  Stack runNode(torch::jit::Node *node, Stack inputs, Frame &frame);
  Stack runLoop(torch::jit::Node *node, const Stack &inputs, Frame &frame);
  Stack runWith(torch::jit::Node *node, const IValue &manager);
  IValue getAttribute(const c10::ivalue::Object &object,
                      const std::string &name);
  void reportChangedAttributes();
  void setAttribute(c10::ivalue::Object &object, const std::string &name,
                    const IValue &value);
  /// Replaces the tensors that the file holds with the tracer's.
  IValue fromFile(const IValue &value);

  Tracer &tracer;
  const Weights &weights;
  const ModulePaths &paths;
  /// By the path of the module, and the name in it.
  std::map<std::pair<std::string, std::string>, Attribute> attributes;
  std::list<Autocast> autocasts;
  std::string currentOp;
};

} // namespace hpc::importer
