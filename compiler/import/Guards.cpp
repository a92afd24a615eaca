#include "compiler/import/Guards.h"

#include "compiler/import/ExportSchema.h"

#include <fmt/ranges.h>

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <array>

namespace hpc::importer {
namespace {

enum Precedence : uint8_t { Or, And, Not, Compare, Sum, Product, Sign, Power };

struct Infix {
  llvm::StringRef token;
  /// Its name for computeOnNumbers.
  std::string_view function;
  Precedence precedence;
};

/// A token comes before those that it starts with.
constexpr auto infixes = std::to_array<Infix>({{"or", "or_", Or},
                                               {"and", "and_", And},
                                               {"==", "eq", Compare},
                                               {"!=", "ne", Compare},
                                               {"<=", "le", Compare},
                                               {">=", "ge", Compare},
                                               {"<", "lt", Compare},
                                               {">", "gt", Compare},
                                               {"+", "add", Sum},
                                               {"-", "sub", Sum},
                                               {"**", "pow", Power},
                                               {"*", "mul", Product},
                                               {"//", "floordiv", Product},
                                               {"/", "truediv", Product},
                                               {"%", "mod", Product}});

/// Computes as it parses. Throws a c10::Error at what it does not know.
class GuardEvaluator {
public:
  GuardEvaluator(llvm::StringRef text, const NamedInputs &inputs)
      : rest(text), inputs(inputs) {}

  bool holds() {
    const IValue value = expression();
    TORCH_CHECK(rest.empty());
    return value.toScalar().toBool();
  }

private:
  bool accept(llvm::StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }

  void expect(llvm::StringRef token) { TORCH_CHECK(accept(token)); }

  /// A number, or a name with its dots.
  llvm::StringRef word() {
    const llvm::StringRef found = rest.take_while(
        [](char c) { return llvm::isAlnum(c) || c == '_' || c == '.'; });
    rest = rest.drop_front(found.size());
    return found;
  }

  static IValue compute(std::string_view function,
                        const std::vector<IValue> &operands) {
    const std::optional<IValue> result = computeOnNumbers(function, operands);
    TORCH_CHECK(result);
    return *result;
  }

  IValue expression(int weakest = Or) {
    constexpr int maxDepth = 200;
    const llvm::SaveAndRestore nested(depth, depth + 1);
    TORCH_CHECK(depth < maxDepth);
    IValue value = operand();
    while (true) {
      rest = rest.ltrim();
      const auto *infix = std::ranges::find_if(
          infixes, [&](const Infix &i) { return rest.starts_with(i.token); });
      if (infix == infixes.end() || infix->precedence < weakest)
        return value;
      expect(infix->token);
      const IValue right =
          expression(infix->precedence == Power ? Sign : infix->precedence + 1);
      value = compute(infix->function, {value, right});
    }
  }

  IValue operand() {
    if (accept("not "))
      return compute("sym_not", {expression(Not)});
    if (accept("-"))
      return compute("neg", {expression(Sign)});
    if (accept("(")) {
      IValue value = expression();
      expect(")");
      return value;
    }
    const llvm::StringRef name = word();
    if (name == "L")
      return inputSize();
    if (name == "True" || name == "False")
      return name == "True";
    if (int64_t integer = 0; !name.getAsInteger(10, integer))
      return integer;
    if (double real = 0; !name.getAsDouble(real))
      return real;
    return callOf(name.substr(name.rfind('.') + 1));
  }

  IValue callOf(llvm::StringRef function) {
    expect("(");
    std::vector<IValue> operands = {expression()};
    while (accept(","))
      operands.push_back(expression());
    expect(")");
    return compute(function == "max" || function == "min"
                       ? "sym_" + function.str()
                       : function.str(),
                   operands);
  }

  /// What follows the `L` of `L['batch']['ids'].size()[1]`.
  IValue inputSize() {
    std::vector<std::string> keys;
    while (accept("[")) {
      const auto [key, after] = rest.split(']');
      keys.push_back(key.trim('\'').str());
      rest = after;
    }
    expect(".size()[");
    int64_t dim = 0;
    TORCH_CHECK(!keys.empty() && !word().getAsInteger(10, dim));
    expect("]");
    const Tensor input = inputAt(keys);
    TORCH_CHECK(input.defined());
    return input.size(dim);
  }

  [[nodiscard]] Tensor inputAt(const std::vector<std::string> &keys) const {
    // A strict export numbers the leaves.
    if (size_t position = 0; keys.front() == "flat_args" &&
                             llvm::to_integer(keys.back(), position) &&
                             position < inputs.size())
      return inputs[position].second;
    // A named argument, a member of *args, or a member of **kwargs.
    const std::string members =
        fmt::to_string(fmt::join(keys.begin() + 1, keys.end(), "."));
    for (const std::string &wanted : {fmt::to_string(fmt::join(keys, ".")),
                                      keys.front() + '_' + members, members})
      for (const auto &[name, tensor] : inputs)
        if (name == wanted)
          return tensor;
    return {};
  }

  llvm::StringRef rest;
  const NamedInputs &inputs;
  int depth = 0;
};

} // namespace

std::optional<bool> evaluateGuard(std::string_view guard,
                                  const NamedInputs &inputs) {
  try {
    return GuardEvaluator(guard, inputs).holds();
  } catch (const c10::Error &) {
    return std::nullopt;
  }
}

} // namespace hpc::importer
