#include "tools/hpc-opt/Flags.h"

#include "tools/CommandLine.h"

#include <filesystem>

namespace hpc {

namespace {

constexpr int64_t mostRanks = 4096;

/// Writing one of the command's files must not destroy another.
void checkDistinctFiles(const CompileOptions &options) {
  auto isSame = [](const std::string &a, const std::string &b) {
    namespace fs = std::filesystem;
    std::error_code ignored;
    return !a.empty() && !b.empty() &&
           fs::weakly_canonical(fs::absolute(a, ignored), ignored) ==
               fs::weakly_canonical(fs::absolute(b, ignored), ignored);
  };
  std::vector<std::string> files = options.examples;
  files.push_back(options.model);
  for (const std::string &written : {options.output, options.plan}) {
    for (const std::string &other : files)
      if (isSame(written, other))
        throw CLI::ValidationError(fmt::format(
            "'{}' is named twice and would be overwritten; choose another path",
            written));
    files.push_back(written);
  }
}

void checkCombination(const CompileOptions &options) {
  if (options.output.empty() && options.plan.empty() && !options.emit)
    throw CLI::ValidationError("nothing to write; add -o OUT.hpc");
  if (options.output == standardOutput && !options.emit)
    throw CLI::ValidationError(
        "-o - is for --emit; name a file for the artifact");
  if (options.externalWeights && options.emit)
    throw CLI::ValidationError(
        "--external-weights is for artifacts; --emit never writes weights");
  checkDistinctFiles(options);
  if (options.tp == 1 && (options.sp || !options.shard.empty()))
    fmt::print(stderr,
               "hpc-opt: warning: {} changes nothing on one rank; add --tp N\n",
               options.sp ? "--sp" : "--shard");
}

} // namespace

std::variant<CompileOptions, int> parseFlags(int argc, char **argv) {
  CompileOptions options;
  CLI::App app("Compiles an exported PyTorch model for hpc-run.", "hpc-opt");
  app.footer(
      "Given pass flags, such as --hpc-fuse, hpc-opt is an mlir-opt with "
      "the hpc dialects.\n--list-passes shows them.");
  app.set_version_flag("--version", "hpc-opt " HPC_VERSION);

  app.add_option("MODEL", options.model,
                 "A torch.export archive, a TorchScript file or MLIR")
      ->required();
  app.option_defaults()->group("Input");
  app.add_option("--example", options.examples,
                 "Input shapes and types, if the model does not fix them; "
                 "repeat it for several")
      ->type_name("F.safetensors")
      ->allow_extra_args(false);

  app.option_defaults()->group("Parallelism");
  app.add_option("--tp", options.tp, "Tensor-parallel ranks")
      ->type_name("N")
      ->transform(withoutLeadingZeros)
      ->check(CLI::Range(int64_t{1}, mostRanks).description(""));
  app.add_flag("--sp", options.sp, "Split the sequence between layers too");
  app.add_option("--shard", options.shard,
                 "Place the matching modules by hand; may be repeated")
      ->type_name("GLOB=colwise|rowwise|replicate")
      ->allow_extra_args(false);

  app.option_defaults()->group("Target");
  std::string device;
  app.add_option("--device", device, "The kind of device")
      ->check(CLI::IsMember({"cpu"}));
  std::string arch;
  app.add_option("--arch", arch, "The instruction set; by default this CPU's")
      ->check(CLI::IsMember({"avx2", "avx512"}));

  app.option_defaults()->group("Output");
  app.add_option("-o,--output", options.output, "The artifact")
      ->type_name("OUT.hpc")
      ->check(checkPathIsGiven);
  app.add_flag("--external-weights", options.externalWeights,
               "Leave the parameters out; hpc-run then needs --weights");
  app.add_option("--plan", options.plan, "Also write the plan")
      ->type_name("F.json")
      ->check(checkPathIsGiven);
  // In the order of Stage.
  const std::vector<std::string> stages{"imported", "sharded", "ranks", "exec"};
  std::string emit;
  app.add_option("--emit", emit, "Write that stage's MLIR, and no artifact")
      ->check(CLI::IsMember(stages));

  try {
    app.parse(argc, argv);
    if (!emit.empty())
      options.emit =
          static_cast<Stage>(std::ranges::find(stages, emit) - stages.begin());
    if (options.output == "-" || (options.output.empty() && options.emit))
      options.output = standardOutput;
    if (options.plan == "-")
      options.plan = standardOutput;
    checkCombination(options);
  } catch (const CLI::ParseError &error) {
    return reportParseResult(app, error);
  }
  const std::optional<Isa> chosen = parseIsa(arch);
  options.arch = chosen ? *chosen : hostIsa();
  return options;
}

} // namespace hpc
