// A thread takes a whole band and goes through its units alone, so the band's
// values stay in its caches and it waits for nobody. When no band is left, it
// joins the one with the most work for each thread, so however skewed the
// routing is, all finish together.
//
// A unit waits for the earlier phases of its band. An expert's bands add to its
// gradients in order, so that phase also waits for the band before, and helps
// with it. Units are claimed in order, and wait only for earlier ones, which
// rules out a deadlock.
#include "runtime/kernels/cpu/moe/BandQueue.h"

namespace hpc::cpu {

void BandQueue::reserve(int64_t experts, int64_t rows) {
  if (size_t most = experts + rows / Band::maxRows; most > entries.size())
    entries = std::vector<Entry>(2 * most);
}

void BandQueue::fill(std::span<const int64_t> starts, bool withIdle) {
  int64_t experts = std::ssize(starts) - 1;
  reserve(experts, starts.back());
  taken = count = 0;
  for (int64_t expert = 0; expert < experts; ++expert) {
    int64_t rows = starts[expert + 1] - starts[expert];
    int64_t bands = std::max<int64_t>(ceilDiv(rows, Band::maxRows), withIdle);
    for (int64_t i = 0; i < bands; ++i) {
      int64_t first = rows * i / bands, end = rows * (i + 1) / bands;
      Entry &entry = entries[count++];
      entry.band = {expert, starts[expert] + first, end - first, i != 0};
      work.plan(entry.band);
      entry.host = entry.claimed = entry.done = entry.workers = 0;
    }
  }
}

void BandQueue::serve(int thread, FirstFailure &failure) {
  const Entry *hosted = nullptr;
  for (int64_t index = taken++; index < count; index = taken++) {
    // Others may still be using this thread's memory.
    if (hosted)
      awaitUnits(*hosted, hosted->band.units());
    Entry &entry = entries[index];
    hosted = &entry;
    entry.host = thread + 1;
    entry.host.notify_all();
    join(entry, thread, failure);
  }
  while (Entry *entry = findNeediest())
    join(*entry, thread, failure);
}

void BandQueue::join(Entry &entry, int thread, FirstFailure &failure) {
  const Band &band = entry.band;
  int host = static_cast<int>(awaitChange(entry.host, 0)) - 1;
  ++entry.workers;
  for (uint32_t unit = entry.claimed++; unit < band.units();) {
    Phase phase = band.phaseOf(unit);
    if (phase == Phase::Learn && band.continues) {
      Entry &before = *std::prev(&entry);
      if (before.done != before.band.units())
        join(before, thread, failure);
      awaitUnits(before, before.band.units());
    }
    awaitUnits(entry, band.startOf(phase));

    // To prefetch for its next unit, a thread must claim that now. Near the end
    // of a phase, this would leave others with nothing to do.
    uint32_t workers = entry.workers;
    bool looksAhead =
        workers == 1 || entry.claimed + workers < band.endOf(phase);
    uint32_t next = looksAhead ? entry.claimed++ : band.units();
    failure.attempt([&] { work.run(band, host, unit, next, thread); });
    ++entry.done;
    entry.done.notify_all();
    unit = looksAhead ? next : entry.claimed++;
  }
  --entry.workers;
}

void BandQueue::awaitUnits(const Entry &entry, uint32_t units) {
  for (uint32_t done = entry.done; done < units;)
    done = awaitChange(entry.done, done);
}

BandQueue::Entry *BandQueue::findNeediest() {
  Entry *neediest = nullptr;
  double most = 0;
  for (Entry &entry : std::span(entries).first(count)) {
    double left = static_cast<double>(entry.band.units()) - entry.claimed;
    double share = left * (entry.band.rows + 1) / (entry.workers + 1);
    if (share > most) {
      most = share;
      neediest = &entry;
    }
  }
  return neediest;
}

} // namespace hpc::cpu
