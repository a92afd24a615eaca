// Messages on standard error during a run. They never throw, so a closed
// terminal or pipe costs no work, and short ones allocate nothing.
#pragma once

#include <fmt/format.h>

namespace hpc {

/// Whether standard error can show a line that is rewritten.
bool consoleIsTerminal();

/// Prints a line, in place of any status.
void printLine(std::string_view text);
/// On a terminal, shows `text` until the next line or status replaces it.
void showStatus(std::string_view text);

/// While one lives, here and in forked processes, a message is dropped if it
/// would have to wait for its reader.
class ImpatientConsole {
public:
  ImpatientConsole();
  ImpatientConsole(const ImpatientConsole &) = delete;
  ImpatientConsole &operator=(const ImpatientConsole &) = delete;
  ~ImpatientConsole();
};

/// For a rank whose notes would repeat those of rank 0: silences tell().
void muteNotes();
bool notesAreMuted();

/// Prints a line that starts with "hpc-run: ".
template <typename... Args>
void tell(fmt::format_string<Args...> format, Args &&...args) {
  if (notesAreMuted())
    return;
  fmt::memory_buffer line;
  line.append(std::string_view("hpc-run: "));
  fmt::format_to(fmt::appender(line), format, std::forward<Args>(args)...);
  printLine({line.data(), line.size()});
}

} // namespace hpc
