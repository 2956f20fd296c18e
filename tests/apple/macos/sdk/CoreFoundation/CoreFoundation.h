// zig ships macOS's C and Objective-C runtime headers but no frameworks. This is all that
// metal-cpp takes from Core Foundation.
#pragma once

#include <dispatch/dispatch.h>

using CFTimeInterval = double;
