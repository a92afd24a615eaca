#include "runtime/artifact/Container.h"
#include "runtime/driver/Info.h"
#include "runtime/driver/Run.h"
#include "runtime/launcher/Launcher.h"
#include "tools/CommandLine.h"

#include <cmath>
#include <csignal>

namespace {

constexpr int maxThreads = 1024;

/// CLI11's own ranges let NaN through, and print their bounds in full.
template <typename Number, typename Accept>
CLI::Validator expect(const std::string &what, Accept accept) {
  return {[=](const std::string &text) {
            Number value{};
            bool good = !text.empty() &&
                        CLI::detail::lexical_cast(text, value) &&
                        std::isfinite(value) && accept(value);
            return good ? "" : fmt::format("expected {}, not '{}'", what, text);
          },
          ""};
}

void addOptions(CLI::App &app, hpc::RunOptions &options) {
  auto addPath = [&](const char *flag, auto &path, const char *help) {
    return app.add_option(flag, path, help)
        ->type_name("PATH")
        ->check(hpc::checkPathIsGiven)
        ->check([](const std::string &text) {
          return text == "-"
                     ? "expected a path; for standard output, give /dev/stdout"
                     : "";
        });
  };
  addPath("artifact", options.artifact, "The .hpc file from hpc-opt")
      ->required();
  addPath("--inputs", options.inputs,
          "Safetensors file, by the names of forward's arguments");
  addPath("--outputs", options.outputs, "Safetensors file to write");
  addPath("--weights", options.weights,
          "Safetensors file or Hugging Face folder");
  CLI::Option *check =
      addPath("--check", options.check,
              "Compare the outputs with this file's; fail on a mismatch");
  app.add_option("--tolerance", options.tolerance,
                 "Relative L2 error that --check allows (default: 1e-4, or "
                 "3e-2 with 16-bit floats)")
      ->needs(check)
      ->check(expect<double>("a number of 0 or more",
                             [](double value) { return value >= 0; }));
  app.add_option("--threads", options.threads,
                 "For each rank (default: the usable cores, divided)")
      ->transform(hpc::withoutLeadingZeros)
      ->check(expect<int>(
          fmt::format("a whole number from 1 to {}", maxThreads),
          [](int value) { return value >= 1 && value <= maxThreads; }));
  app.add_option("--transport", "How ranks talk: auto or shm, which are alike")
      ->type_name("NAME")
      ->check(CLI::IsMember({"auto", "shm"}));
  app.add_option("--timeout", options.timeoutSeconds,
                 "The longest wait for a rank")
      ->type_name("SECONDS")
      ->capture_default_str()
      ->check(expect<double>("a number above 0",
                             [](double value) { return value > 0; }));
  app.add_option("--bench", options.benchSteps,
                 "Warm up, then time this many steps")
      ->transform(hpc::withoutLeadingZeros)
      ->check(expect<int64_t>("a whole number above 0",
                              [](int64_t value) { return value > 0; }));
  addPath("--stats", options.stats, "Write times and memory, as JSON");
  addPath("--trace", options.trace, "Write a timeline for Perfetto");
}

void noteUnusedFlags(const CLI::App &app, const CLI::Option *info) {
  for (const CLI::Option *option : app.get_options())
    if (option != info && option->nonpositional() && !option->empty())
      fmt::println(stderr,
                   "hpc-run: note: --info runs nothing, so {} is unused",
                   option->get_name());
}

} // namespace

int main(int argc, char **argv) {
  // A file over the size limit is then an ordinary, reported write error.
  std::signal(SIGXFSZ, SIG_IGN);

  CLI::App app("Runs a compiled model, one process for each rank.", "hpc-run");
  hpc::RunOptions options;
  addOptions(app, options);
  CLI::Option *info = app.add_flag(
      "--info", "Print inputs, outputs, plan and memory; run nothing");
  app.set_version_flag("--version",
                       fmt::format("hpc-run {} (artifact format {})",
                                   HPC_VERSION, hpc::formatVersion));
  try {
    app.parse(argc, argv);
    if (info->as<bool>()) {
      noteUnusedFlags(app, info);
      hpc::printInfo(options.artifact);
    } else {
      hpc::runArtifact(options);
    }
    return EXIT_SUCCESS;
  } catch (const CLI::ParseError &error) {
    return hpc::reportParseResult(app, error);
  } catch (const hpc::Interrupted &interrupted) {
    // Die of the signal itself, so that a calling script stops too.
    std::signal(interrupted.signal, SIG_DFL);
    std::raise(interrupted.signal);
    return 128 + interrupted.signal;
  } catch (const std::exception &error) {
    std::fflush(stdout);
    fmt::println(stderr, "hpc-run: error: {}", error.what());
    return EXIT_FAILURE;
  }
}
