// Turns the ATen calls that a model makes into a function of the hpc dialect.
//
// While a Tracer lives, LibTorch's dispatcher hands it every op. So the reader
// of a file format only has to run the model, and each op takes the first of
// these ways that is open to it:
//
//   1. Its rule (rules/), if it has a traced operand or is random.
//   2. LibTorch's own definition in terms of other ops, which come back here.
//   3. A view is recorded (Views.h).
//   4. An op on constants is computed.
//   5. An in-place op is its functional form, followed by a write.
//   6. It becomes an hpc.aten (Fallback.h), or is refused.
#pragma once

#include "compiler/import/Call.h"
#include "compiler/import/Complex.h"
#include "compiler/import/ModuleCalls.h"
#include "compiler/import/Weights.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>

#include <map>
#include <set>

namespace hpc::importer {

class Graph;

/// Where in the model an op comes from.
struct Site {
  std::string module;
  std::string file;
  unsigned line = 0;
  CallId call;

  /// Keeps a line of the model in preference to one of PyTorch itself.
  void moveTo(std::string_view newFile, unsigned newLine);
  [[nodiscard]] bool isInLibrary() const;
};

class Tracer {
public:
  explicit Tracer(Graph &graph);
  Tracer(const Tracer &) = delete;
  Tracer &operator=(const Tracer &) = delete;
  ~Tracer();

  /// Adds an argument with the shape, strides and type of `like`.
  Tensor input(const std::string &name, const Tensor &like);
  /// Without `requiresGrad`, it is a parameter's memory under another name.
  Tensor weight(const Weight &weight, bool requiresGrad);
  /// Makes a constant from the model's file read-only.
  Tensor constant(const Tensor &values, std::string description);
  /// Stands for a result that could not be traced, so that tracing goes on.
  Tensor placeholder(at::IntArrayRef shape, at::ScalarType dtype);
  /// Adds a result, if `value` is a tensor or a number. With no `name`, it is
  /// named by its position.
  void output(std::string name, const IValue &value);

  void setSite(Site site);
  [[nodiscard]] const Site &site() const { return currentSite; }
  ModuleCalls &calls() { return moduleCalls; }

  /// Warns about the model as a whole.
  void warn(const std::string &message);
  /// Notes that `op` cannot be compiled. After the first such problem, errors
  /// other than Unsupported are taken for its consequences and dropped.
  void report(std::string_view op, const std::exception &error);
  [[nodiscard]] bool hasProblems() const { return !problems.empty(); }
  /// Notes why the model's gradients are not those of its ops. It can still be
  /// compiled for its values.
  void refuseTraining(const std::string &reason);
  /// Whether a parameter's gradient would pass through a tensor in `value`.
  bool requiresGrad(const IValue &value);
  /// Ends the function, or throws an Error that lists every problem.
  void finish();

private:
  using Stack = std::vector<IValue>;

  static void intercept(const c10::OperatorHandle &op, Stack *stack);
  Stack traceOrReport(const c10::OperatorHandle &op, const Call &call);
  Stack trace(const c10::OperatorHandle &op, const Call &call);
  std::optional<Stack> applyRule(const c10::OperatorHandle &op,
                                 const Call &call);
  Tensor traceWeight(const Weight &weight);
  Stack fold(const c10::OperatorHandle &op, const Call &call);
  Stack traceMutation(const c10::OperatorHandle &op, const Call &call);

  Graph &graph;
  c10::RegistrationHandleRAII registration;
  c10::impl::IncludeDispatchKeyGuard tracing{tracingKey};
  c10::impl::ExcludeDispatchKeyGuard noAutograd{
      c10::autograd_dispatch_keyset_with_ADInplaceOrView};
  /// No tensor here has autograd's state, so only the Graph heeds the mode.
  c10::AutoGradMode gradMode{true};
  int depth = 0;
  ComplexPairs complexPairs;

  Site currentSite;
  ModuleCalls moduleCalls;
  std::map<const Weight *, Tensor> weights;
  std::vector<std::pair<std::string, Tensor>> outputs;
  size_t outputPosition = 0;
  /// The first reason given to refuseTraining, and where it arose.
  std::optional<std::pair<std::string, Site>> trainingRefusal;
  /// What is wrong and where, in the order found.
  std::vector<std::pair<std::string, std::vector<std::string>>> problems;
};

/// `torch.autocast` on the CPU, for as long as it lives.
class Autocast {
public:
  Autocast(bool enabled, std::optional<at::ScalarType> dtype);
  Autocast(const Autocast &) = delete;
  Autocast &operator=(const Autocast &) = delete;
  ~Autocast();

private:
  bool wasEnabled;
  at::ScalarType previousType;
};

} // namespace hpc::importer
