// metal-cpp only passes this handle through.
#pragma once

struct __IOSurface;
using IOSurfaceRef = __IOSurface*;
