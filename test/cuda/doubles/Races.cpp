#include "test/cuda/doubles/Races.h"

#include "test/cuda/doubles/Memory.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace hpc::doubles {
namespace {

char *beginOf(Range range) {
  return static_cast<char *>(const_cast<void *>(range.data));
}
char *endOf(Range range) { return beginOf(range) + range.bytes; }

bool overlap(const std::vector<Range> &some, const std::vector<Range> &others) {
  for (Range one : some)
    for (Range other : others)
      if (std::max(beginOf(one), beginOf(other)) <
          std::min(endOf(one), endOf(other)))
        return true;
  return false;
}

[[noreturn]] void failAsRace(const std::string &one, const char *verb,
                             const std::string &other, const char *otherVerb) {
  fail("race: " + one + " " + verb + " memory that " + other + " " + otherVerb +
       " on another stream, with no event between them");
}

/// The contents of the allocations that a kernel points into.
class Snapshot {
public:
  explicit Snapshot(const std::vector<Range> &pointers) {
    for (Range pointer : pointers)
      if (std::optional<Range> whole = allocationAround(pointer))
        contents.try_emplace(beginOf(*whole), beginOf(*whole), whole->bytes);
  }

  void restore() const {
    for (const auto &[start, bytes] : contents)
      bytes.copy(start, bytes.size());
  }

  /// Sets `range` to what it was, with the bits of `mask` flipped. Returns
  /// whether the snapshot has it.
  bool restore(Range range, char mask) const {
    std::optional<Range> whole = allocationAround(range);
    auto found = whole ? contents.find(beginOf(*whole)) : contents.end();
    if (found == contents.end())
      return false;
    const char *saved = found->second.data() + (beginOf(range) - found->first);
    std::transform(saved, saved + range.bytes, beginOf(range),
                   [=](char byte) { return byte ^ mask; });
    return true;
  }

  [[nodiscard]] std::vector<Range> changes() const {
    // Less than the arena's alignment, so no gap holds another's buffer.
    constexpr size_t bridged = 32;
    constexpr size_t block = 256;
    std::vector<Range> changed;
    for (const auto &[start, bytes] : contents) {
      for (size_t first = 0; first < bytes.size(); first += block) {
        size_t end = std::min(first + block, bytes.size());
        if (std::memcmp(start + first, &bytes[first], end - first) == 0)
          continue;
        for (size_t i = first; i < end; ++i) {
          if (start[i] == bytes[i])
            continue;
          if (changed.empty() || start + i > endOf(changed.back()) + bridged)
            changed.push_back({start + i, 0});
          changed.back().bytes = start + i + 1 - beginOf(changed.back());
        }
      }
    }
    return changed;
  }

private:
  std::map<char *, std::string> contents;
};

void requireApart(const Footprint &own,
                  std::span<const Footprint *const> unordered) {
  for (const Footprint *other : unordered) {
    if (overlap(own.writes, other->writes))
      failAsRace(own.name, "writes", other->name, "writes");
    if (overlap(own.writes, other->reads))
      failAsRace(own.name, "writes", other->name, "reads");
    if (overlap(own.reads, other->writes))
      failAsRace(own.name, "reads", other->name, "writes");
  }
}

/// The kernel has run once, from `before`.
void requireNoHiddenRead(const Work &kernel, const Snapshot &before,
                         std::span<const Footprint *const> unordered) {
  auto restoreOthers = [&](char mask) {
    bool any = false;
    for (const Footprint *other : unordered)
      for (Range range : other->writes)
        any |= before.restore(range, mask);
    return any;
  };
  if (!restoreOthers(0))
    return;
  Snapshot after(kernel.reads);
  before.restore();
  restoreOthers(~0);
  kernel.attempt();
  restoreOthers(0);
  if (!after.changes().empty())
    failAsRace(kernel.name, "reads", "other work", "writes");
}

} // namespace

bool attemptChecked(const Operation &operation,
                    std::span<const Footprint *const> unordered, bool mayFollow,
                    Footprint &footprint) {
  const Work &work = operation.work;
  std::optional<Snapshot> before;
  if (operation.isKernel && (mayFollow || !unordered.empty()))
    before.emplace(work.reads);
  if (!work.attempt())
    return false;
  footprint = {work.name, work.reads, before ? before->changes() : work.writes};
  requireApart(footprint, unordered);
  if (before)
    requireNoHiddenRead(work, *before, unordered);
  return true;
}

} // namespace hpc::doubles
