#include "compiler/import/Import.h"

#include "compiler/import/Graph.h"
#include "compiler/import/Program.h"
#include "compiler/import/VaryingRows.h"
#include "compiler/import/rules/Rules.h"
#include "runtime/artifact/Container.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringSet.h"

#include <algorithm>
#include <filesystem>

namespace hpc {
namespace {

using namespace importer;

[[noreturn]] void refuseFile(const std::string &path, std::string_view what) {
  throw Error("{} {}\nExport a model with:\n  torch.export.save(torch.export."
              "export(model, example_args), \"model.pt2\")",
              path, what);
}

class ArchiveWeights final : public WeightStore {
public:
  explicit ArchiveWeights(const File &file) : archive(file) {}

  [[nodiscard]] bool hasValues(const std::string &name) const override {
    return !weights.at(name).values.is_meta();
  }

  void read(const std::string &name,
            const std::function<void(std::span<const std::byte>)> &sink)
      const override {
    if (!hasValues(name))
      throw Error("{} holds no values for '{}'", archive.path(), name);
    archive.verifyRecordOf(weights.at(name).values);
    readInPieces(weights.at(name).values,
                 [&](std::span<const std::byte> piece) {
                   sink(piece);
                   archive.releasePages();
                 });
  }

  Archive archive;
  Weights weights;
};

/// Gathers MLIR's diagnostics, which otherwise go to standard error.
class Diagnostics {
public:
  explicit Diagnostics(mlir::MLIRContext &context)
      : handler(&context, [this](mlir::Diagnostic &diagnostic) {
          llvm::raw_string_ostream stream(text);
          stream << "\n  ";
          if (auto at = diagnostic.getLocation()
                            ->findInstanceOf<mlir::FileLineColLoc>())
            stream << at.getFilename().getValue() << ':' << at.getLine()
                   << ": ";
          stream << diagnostic;
        }) {}

  std::string text;

private:
  mlir::ScopedDiagnosticHandler handler;
};

std::vector<StateTensor> stateOfMlir(mlir::ModuleOp module) {
  std::vector<StateTensor> state;
  llvm::StringSet<> seen;
  module.walk([&](WeightOp weight) {
    if (!seen.insert(weight.getFirstName()).second)
      return;
    const auto names = weight.getNames().getAsValueRange<mlir::StringAttr>();
    state.push_back(
        {{names.begin(), names.end()},
         weight.getRole() == Role::Buffer,
         mlir::RankedTensorType::get(weight.getShape(), elementOf(weight))});
  });
  return state;
}

std::vector<StateTensor> stateOfWeights(mlir::MLIRContext &context,
                                        const Weights &weights) {
  std::vector<StateTensor> state;
  for (const Weight *weight : weights.state())
    // A model that uses a tensor of another type has been refused.
    if (const mlir::Type element =
            elementTypeOf(context, weight->values.scalar_type()))
      state.push_back(
          {weight->names, !weight->isParameter(),
           mlir::RankedTensorType::get(sizesOf(weight->values), element)});
  return state;
}

ImportedModel importMlir(mlir::MLIRContext &context, const std::string &path,
                         const std::vector<std::string> &examples) {
  const Diagnostics diagnostics(context);
  auto module = mlir::parseSourceFile<mlir::ModuleOp>(path, &context);
  if (!module)
    refuseFile(path, "is text, but not valid MLIR:" + diagnostics.text);
  if (module->getOps<mlir::func::FuncOp>().empty())
    refuseFile(path, "is text with no MLIR function in it.");
  if (!examples.empty())
    throw Error("{} is MLIR, which fixes its shapes; leave out --example",
                path);
  std::vector<StateTensor> state = stateOfMlir(*module);
  return {std::move(module), nullptr, std::move(state), {}, {}};
}

void addFunction(mlir::ModuleOp module, Program &program,
                 const Weights &weights, Example *example) {
  auto builder = mlir::OpBuilder::atBlockEnd(module.getBody());
  const size_t count = module.getBody()->getOperations().size();
  Graph graph(builder.create<mlir::func::FuncOp>(
      module.getLoc(), functionName(count), builder.getFunctionType({}, {})));
  Tracer tracer(graph);
  program.run(tracer, example);
  if (const auto pair = weights.findOverlap())
    tracer.refuseTraining(fmt::format(
        "{} shares memory with {} in another layout, so that an update of one "
        "changes the other; keep one tensor, and take views of it in forward",
        pair->first->describe(), pair->second->describe()));
  tracer.finish();
}

/// Null if the archive holds no model.
std::unique_ptr<Program> readProgram(Archive &archive, Weights &weights) {
  declareOwnOps();
  if (archive.has("archive_format"))
    return readExport(archive, weights);
  if (archive.has("constants.pkl"))
    return readTorchScript(archive, weights);
  return nullptr;
}

ImportedModel importArchive(mlir::MLIRContext &context, const File &file,
                            const std::vector<std::string> &examplePaths,
                            const RowBlocks &blocks) {
  const std::string &path = file.path();
  std::unique_ptr<ArchiveWeights> store;
  try {
    store = std::make_unique<ArchiveWeights>(file);
  } catch (const c10::Error &error) {
    const bool isBroken = messageOf(error).find("failed reading zip archive") !=
                          std::string::npos;
    refuseFile(path, isBroken
                         ? "is an archive that is cut off or damaged; copy it "
                           "again, or export it anew."
                         : "is a zip archive, but not one that a recent "
                           "PyTorch saved a model in.");
  }

  std::vector<Example> examples;
  for (const std::string &examplePath : examplePaths)
    if (Example example(examplePath); !llvm::is_contained(examples, example))
      examples.push_back(std::move(example));

  mlir::OwningOpRef<mlir::ModuleOp> module =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  std::string caveat;
  std::string whyRowsAreFixed;
  try {
    const auto program = readProgram(store->archive, store->weights);
    if (!program)
      refuseFile(path, store->archive.has("data.pkl")
                           ? "was written by torch.save, which stores weights "
                             "but no program."
                           : "is a zip archive with no model in it.");
    const auto add = [&](mlir::ModuleOp target, Example &example) {
      addFunction(target, *program, store->weights, &example);
    };
    for (Example &example : examples)
      add(*module, example);
    whyRowsAreFixed =
        addVaryingFunctions(*module, *program, examples, blocks, add);
    if (module->getBody()->empty())
      addFunction(*module, *program, store->weights, nullptr);
    caveat = program->gradientCaveat();
  } catch (const Error &) {
    throw;
  } catch (const std::exception &error) {
    refuseFile(path, fmt::format("is damaged, or comes from a PyTorch that "
                                 "this one cannot read: {}.",
                                 messageOf(error)));
  }

  const Diagnostics diagnostics(context);
  if (mlir::failed(mlir::verify(*module)))
    throw Error("{} has ops whose operands do not fit:{}", path,
                diagnostics.text);
  store->archive.releasePages();
  std::vector<StateTensor> state = stateOfWeights(context, store->weights);
  return {std::move(module), std::move(store), std::move(state),
          std::move(caveat), std::move(whyRowsAreFixed)};
}

bool isText(std::string_view bytes) {
  return std::ranges::none_of(bytes, [](unsigned char byte) {
    return byte < ' ' && std::isspace(byte) == 0;
  });
}

/// For a file that is neither a zip archive nor MLIR.
std::string_view describeOther(std::string_view start) {
  constexpr size_t safetensorsHeaderOffset = 8;
  if (start.empty())
    return "is empty.";
  if (start.starts_with(
          std::string_view(containerMagic.data(), containerMagic.size())))
    return "is a compiled model already; hpc-run runs it.";
  if (start.find('{') == safetensorsHeaderOffset)
    return "is a safetensors file, which holds tensors but no program.";
  if (start.starts_with('\x80'))
    return "is a pickle, as torch.save writes, and holds no program.";
  if (start.starts_with("GGUF"))
    return "is a GGUF file, which holds tensors but no program.";
  return "is not a torch.export archive, a TorchScript file or MLIR.";
}

} // namespace

ImportedModel importModel(mlir::MLIRContext &context, const std::string &path,
                          const std::vector<std::string> &examples,
                          const RowBlocks &blocks) {
  context.loadDialect<HpcDialect, mlir::func::FuncDialect>();
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    refuseFile(path, "is a folder. If it holds a Hugging Face model, `python "
                     "-m hpc export` makes a file of it.");
  const File file = File::openForReading(path);
  const std::string start =
      file.readText(0, std::min<uint64_t>(file.size(), 512));
  if (start.starts_with("PK\3\4"))
    return importArchive(context, file, examples, blocks);
  if (!start.empty() && (isText(start) || start.starts_with("ML\xefR")))
    return importMlir(context, path, examples);
  refuseFile(path, describeOther(start));
}

} // namespace hpc
