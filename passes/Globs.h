// Flags that name modules and parameters.
#pragma once

#include "dialects/hpc/Ops.h"

#include "llvm/Support/GlobPattern.h"

namespace hpc {

/// Matches a path, and all that lies within a module that it matches.
class ModuleGlob {
public:
  /// `pattern` must outlive the glob. An error quotes `flag` and its `value`.
  static mlir::FailureOr<ModuleGlob> parse(mlir::MLIRContext *context,
                                           StringRef pattern, StringRef flag,
                                           StringRef value);

  [[nodiscard]] bool matches(StringRef path) const;
  /// By any of its names.
  [[nodiscard]] bool matches(WeightOp weight) const;

private:
  explicit ModuleGlob(llvm::GlobPattern glob) : glob(std::move(glob)) {}
  llvm::GlobPattern glob;
};

/// The first few of `names`, for a message.
std::string abbreviate(ArrayRef<StringRef> names);

} // namespace hpc
