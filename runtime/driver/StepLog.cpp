#include "runtime/driver/StepLog.h"

#include "runtime/support/AtomicFile.h"
#include "runtime/support/Console.h"
#include "runtime/support/Error.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <unistd.h>

namespace hpc {
namespace {

constexpr double maxPatienceSeconds = 5;

/// The bytes before the first line that is of a later step, or is cut off.
uint64_t logBytesUpTo(const std::string &path, int64_t lastStep) {
  uint64_t bytes = 0;
  std::ifstream lines(path);
  for (std::string line;
       lastStep > 0 && std::getline(lines, line) && !lines.eof();
       bytes += line.size() + 1) {
    auto fields = nlohmann::json::parse(line, nullptr,
                                        /*allow_exceptions=*/false);
    if (fields.is_object() && fields["step"].is_number() &&
        fields["step"] > lastStep)
      break;
  }
  return bytes;
}

/// JSON has no NaN or infinity.
void appendJsonNumber(fmt::memory_buffer &line, std::string_view key,
                      double value) {
  if (std::isfinite(value))
    fmt::format_to(fmt::appender(line), R"(, "{}": {})", key, value);
  else
    fmt::format_to(fmt::appender(line), R"(, "{}": null)", key);
}

} // namespace

StepLog::StepLog(const std::string &path, int64_t stepsDone,
                 double timeoutSeconds)
    : file(File::openForWriting(path, O_WRONLY | O_CREAT | O_APPEND)),
      patience(std::lround(1000 *
                           std::min(timeoutSeconds / 4, maxPatienceSeconds))) {
  if (std::filesystem::is_regular_file(path) && !namesOpenDescriptor(path))
    end = logBytesUpTo(path, stepsDone);
}

void StepLog::begin() const {
  if (end && ftruncate(file.descriptor(), static_cast<off_t>(*end)) != 0)
    failToWrite(file.path());
}

void StepLog::append(const StepResult &result, double milliseconds) {
  fmt::memory_buffer line;
  fmt::format_to(fmt::appender(line), R"({{"step": {})", result.step);
  appendJsonNumber(line, "loss", result.loss);
  appendJsonNumber(line, "grad_norm", result.gradientNorm);
  appendJsonNumber(line, "lr", result.learningRate);
  fmt::format_to(fmt::appender(line), ", \"step_ms\": {:.6g}{}}}\n",
                 milliseconds, result.skipped ? R"(, "skipped": true)" : "");
  if (!end && !awaitWritable(file.descriptor(), patience)) {
    patience = {};
    if (!firstFailure)
      reportFailure(fmt::format("cannot write '{}': its reader has stalled",
                                file.path()));
    return;
  }
  try {
    file.append({line.data(), line.size()});
    if (end)
      *end += line.size();
  } catch (const Error &error) {
    reportFailure(error.what());
    // Half a line would spoil the next one too.
    if (end && ftruncate(file.descriptor(), static_cast<off_t>(*end)) != 0)
      end.reset();
  }
}

void StepLog::sync() {
  try {
    file.sync();
  } catch (const Error &error) {
    reportFailure(error.what());
  }
}

void StepLog::reportFailure(const std::string &message) {
  if (firstFailure)
    return;
  firstFailure = message;
  tell("warning: {}; training goes on, but the log will lack steps", message);
}

} // namespace hpc
