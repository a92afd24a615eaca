#include "tools/hpc-opt/Flags.h"

#include "tools/CommandLine.h"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <filesystem>

namespace hpc {

namespace {

constexpr int64_t mostRanks = 4096;

void addDegree(CLI::App &app, const std::string &flag, int64_t &degree,
               const std::string &help) {
  app.add_option(flag, degree, help)
      ->type_name("N")
      ->transform(withoutLeadingZeros)
      ->check(CLI::Range(int64_t{1}, mostRanks).description(""));
}

template <typename Enum>
void assignChoice(Enum &target, ptrdiff_t index) {
  target = static_cast<Enum>(index);
}

template <typename Enum>
void assignChoice(std::optional<Enum> &target, ptrdiff_t index) {
  assignChoice(target.emplace(), index);
}

/// A flag that names a value of an enum; `names` are in the enum's order.
template <typename Target>
CLI::Option *addChoice(CLI::App &app, const std::string &flag,
                       const std::vector<std::string> &names, Target &target,
                       const std::string &help) {
  auto choose = [names, &target](const std::string &name) {
    assignChoice(target, std::ranges::find(names, name) - names.begin());
  };
  return app.add_option_function<std::string>(flag, choose, help)
      ->check(CLI::IsMember(names));
}

/// Reads all of `text` as a number.
template <typename Number>
std::optional<Number> parseNumber(const std::string &text) {
  Number number{};
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    return std::nullopt;
  return number;
}

std::string checkRatio(const std::string &text) {
  const std::optional<double> ratio = parseNumber<double>(text);
  if (ratio && std::isfinite(*ratio) && *ratio >= 1)
    return "";
  return fmt::format("must be a finite number of at least 1, not '{}'", text);
}

std::string checkTile(const std::string &text) {
  constexpr int32_t mostRows = 1 << 24;
  const std::optional<int32_t> rows = parseNumber<int32_t>(text);
  if (rows && *rows > 0 && *rows <= mostRows &&
      *rows % ExpertSettings::tileUnit == 0)
    return "";
  return fmt::format("must be a positive multiple of {}, up to {}, not '{}'",
                     ExpertSettings::tileUnit, mostRows, text);
}

void addExpertFlags(CLI::App &app, CompileOptions &options) {
  addDegree(app, "--ep", options.ep,
            "Of a stage's ranks, those that share out the experts");
  addDegree(app, "--etp", options.etp,
            "Likewise, those that split each expert; without --ep, --tp");
  ExpertSettings &settings = options.experts;
  addChoice(app, "--moe-dispatch", {"push", "pull"}, settings.dispatch,
            "How rows reach their experts; by default push");
  auto addRatio = [&](const char *flag, double &ratio, const char *help) {
    app.add_option(flag, ratio, help)->type_name("F")->check(checkRatio);
  };
  addRatio("--moe-capacity-factor", settings.capacityFactor,
           "A rank first has room for this many times the rows that it sends; "
           "by default 1.25");
  addRatio("--moe-capacity-growth", settings.capacityGrowth,
           "That room grows by at least this factor; by default 1.25");
  for (auto [tile, rows] : {std::pair("dispatch", &settings.dispatchRows),
                            std::pair("combine", &settings.combineRows),
                            std::pair("swiglu", &settings.swigluRows)})
    app.add_option(fmt::format("--moe-{}-split", tile), *rows,
                   fmt::format("Rows in a {} tile; by default 128", tile))
        ->type_name("N")
        ->transform(withoutLeadingZeros)
        ->check(checkTile);
}

void settleExperts(const CLI::App &app, CompileOptions &options) {
  if (options.dp * options.dpShard * options.tp == 1)
    options.dp = options.ep * std::max<int64_t>(options.etp, 1);
  for (const CLI::Option *option : app.get_options()) {
    const std::string flag = option->get_name();
    if (option->count() == 0 || !flag.starts_with("--moe-"))
      continue;
    const bool isCapacity = flag.starts_with("--moe-capacity");
    if (isCapacity && options.experts.dispatch == ExpertDispatch::Pull)
      throw CLI::ValidationError(fmt::format(
          "{} is for --moe-dispatch push; pull has no capacity, as it takes "
          "the memory that the load needs",
          flag));
    options.expertFlags.push_back(flag);
    if (isCapacity || flag == "--moe-dispatch")
      options.exchangeFlags.push_back(flag);
  }
}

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

void settlePipeline(const CLI::App &app, CompileOptions &options) {
  auto warn = [](std::string_view text) {
    fmt::print(stderr, "hpc-opt: warning: {}\n", text);
  };
  if (options.pp == 1) {
    for (const char *flag : {"--split", "--schedule", "--virtual-stages"})
      if (app.count(flag) > 0)
        warn(fmt::format("{} changes nothing on one stage; add --pp N", flag));
    return;
  }
  if (options.schedule == ScheduleKind::Interleaved &&
      options.virtualStages == 1)
    warn("--schedule interleaved is 1f1b unless each stage has several parts; "
         "add --virtual-stages 2");
  if (options.schedule == ScheduleKind::OneFOneB && options.virtualStages > 1)
    options.schedule = ScheduleKind::Interleaved;
  if (options.microbatches == 1)
    warn("with one micro-batch, only one stage works at a time; add "
         "--microbatches N");
}

void settleArch(const std::string &arch, CompileOptions &options) {
  const bool isGpu = options.backend == Backend::Cuda;
  const std::optional<Isa> isa = parseIsa(arch);
  if (isGpu && isa)
    throw CLI::ValidationError(
        fmt::format("--arch {} is a CPU's; with --device cuda choose {}", arch,
                    fmt::join(gpuArchNames, " or ")));
  if (!isGpu && !isa && !arch.empty())
    throw CLI::ValidationError(
        fmt::format("--arch {} is a GPU's; add --device cuda", arch));
  if (!isGpu)
    options.arch = isa ? *isa : hostIsa();
  else if (!arch.empty())
    options.gpuArch = arch;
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
  if (const int64_t ranks =
          options.dp * options.dpShard * options.tp * options.pp;
      ranks > mostRanks)
    throw CLI::ValidationError(fmt::format(
        "--dp x --dp-shard x --tp x --pp is {} ranks; the limit is {}", ranks,
        mostRanks));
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
  addDegree(app, "--tp", options.tp, "Tensor-parallel ranks");
  app.add_flag("--sp", options.sp, "Split the sequence between layers too");
  app.add_option("--shard", options.shard,
                 "Place the matching modules by hand; may be repeated")
      ->type_name("GLOB=colwise|rowwise|replicate")
      ->allow_extra_args(false);

  addDegree(app, "--dp", options.dp,
            "Data-parallel ranks that each hold all parameters");
  addDegree(app, "--dp-shard", options.dpShard,
            "Data-parallel ranks that share parameters and optimizer state");
  addDegree(app, "--microbatches", options.microbatches,
            "Parts of a rank's batch that run one after another");

  app.option_defaults()->group("Pipeline");
  addDegree(app, "--pp", options.pp, "Pipeline stages");
  addDegree(app, "--virtual-stages", options.virtualStages,
            "Parts of the model on each stage");
  app.add_option("--split", options.split, "Where the parts begin")
      ->type_name("auto|fine|uniform|layer:REGEX|0,3,8");
  addChoice(app, "--schedule", {scheduleNames.begin(), scheduleNames.end()},
            options.schedule, "By default 1f1b");

  app.option_defaults()->group("Mixture of experts");
  addExpertFlags(app, options);

  app.option_defaults()->group("Training");
  CLI::Option *train =
      app.add_flag("--train", options.train, "Compile a training step");
  app.add_option("--optimizer", options.optimizer, "By default adamw")
      ->check(CLI::IsMember({"adamw", "sgd"}))
      ->needs(train);
  addChoice(app, "--recompute", {"none", "selective", "full"},
            options.recompute, "Activations to compute again, and not keep")
      ->needs(train);
  app.add_option("--freeze", options.freeze,
                 "Leave the matching parameters untrained; may be repeated")
      ->type_name("GLOB")
      ->allow_extra_args(false)
      ->needs(train);

  app.option_defaults()->group("Target");
  addChoice(app, "--precision", {"f32", "bf16"}, options.precision,
            "By default the model's own types");
  addChoice(app, "--device", {"cpu", "cuda"}, options.backend,
            "By default cpu");
  std::string arch;
  std::vector<std::string> archNames{"avx2", "avx512"};
  archNames.insert(archNames.end(), gpuArchNames.begin(), gpuArchNames.end());
  app.add_option("--arch", arch,
                 "The instruction set; by default this CPU's, or sm_80")
      ->check(CLI::IsMember(archNames));

  app.option_defaults()->group("Output");
  app.add_option("-o,--output", options.output, "The artifact")
      ->type_name("OUT.hpc")
      ->check(checkPathIsGiven);
  app.add_flag("--external-weights", options.externalWeights,
               "Leave the parameters out; hpc-run then needs --weights");
  app.add_option("--plan", options.plan, "Also write the plan")
      ->type_name("F.json")
      ->check(checkPathIsGiven);
  addChoice(app, "--emit", {"imported", "sharded", "ranks", "exec", "kernels"},
            options.emit, "Write that stage's MLIR, and no artifact");

  try {
    app.parse(argc, argv);
    if (options.output == "-" || (options.output.empty() && options.emit))
      options.output = standardOutput;
    if (options.plan == "-")
      options.plan = standardOutput;
    settlePipeline(app, options);
    settleExperts(app, options);
    checkCombination(options);
    settleArch(arch, options);
  } catch (const CLI::ParseError &error) {
    return reportParseResult(app, error);
  }
  return options;
}

} // namespace hpc
