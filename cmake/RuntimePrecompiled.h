// The headers that nearly every file of the runtime includes.
#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
