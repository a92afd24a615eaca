#include "runtime/support/Console.h"

#include "runtime/support/File.h"

#include <cstdlib>
#include <sys/ioctl.h>
#include <unistd.h>

namespace hpc {
namespace {

int impatientConsoles = 0;
bool notesMuted = false;

/// One write, so that the lines of several processes do not mix.
void replaceLine(std::string_view text, std::string_view end) {
  if (impatientConsoles > 0 && !awaitWritable(STDERR_FILENO, {}))
    return;
  constexpr std::string_view eraseLine = "\r\033[K";
  fmt::memory_buffer bytes;
  fmt::format_to(fmt::appender(bytes), "{}{}{}",
                 consoleIsTerminal() ? eraseLine : "", text, end);
  [[maybe_unused]] ssize_t count =
      write(STDERR_FILENO, bytes.data(), bytes.size());
}

} // namespace

ImpatientConsole::ImpatientConsole() { ++impatientConsoles; }
ImpatientConsole::~ImpatientConsole() { --impatientConsoles; }

void muteNotes() { notesMuted = true; }
bool notesAreMuted() { return notesMuted; }

bool consoleIsTerminal() {
  static const bool isTerminal = [] {
    const char *kind = std::getenv("TERM");
    return isatty(STDERR_FILENO) && (!kind || std::string_view(kind) != "dumb");
  }();
  return isTerminal;
}

void printLine(std::string_view text) { replaceLine(text, "\n"); }

void showStatus(std::string_view text) {
  // A line that wraps cannot be rewritten.
  if (winsize size{};
      ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
    text = text.substr(0, size.ws_col - 1);
  replaceLine(text, "");
}

} // namespace hpc
