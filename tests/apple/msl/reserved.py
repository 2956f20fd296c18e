"""Names that Apple's compiler and library have taken, whether or not our stand-ins declare them."""

import re

_SCALARS = "bool|char|uchar|short|ushort|int|uint|long|ulong|half|bfloat|float|double"

# Keywords, built-in types and macros: no declaration may have one of these names.
EVERYWHERE = re.compile(
    "vertex|fragment|ray_data|object_data|threadgroup_imageblock|main|assert"
    f"|(packed_)?({_SCALARS})([234](x[234])?|8|16)?|u?int(8|16|32|64)_t|size_t|ptrdiff_t"
    r"|MAX(FLOAT|HALF|BFLOAT)|HUGE_VAL\w*|M_\w+_(F|H|BF)|(FLT|DBL|HALF|BFLT|METAL)_\w+|NULL"
    r"|(S?CHAR|UCHAR|U?SHRT|U?INT|U?LONG)_(MIN|MAX|BIT)|_[_A-Z]\w*"
)

# Members of namespace metal. After `using namespace metal`, a global of the same name is ambiguous.
_MEMBERS = """
    abs absdiff access acos acosh addsat all any array array_ref as_type asin asinh atan atan2 atanh
    atomic ceil clamp clz copysign cos cosh cospi cross ctz determinant discard_fragment distance
    distance_squared divide dot exp exp10 exp2 extract_bits fabs faceforward fast fdim floor fma
    fmax fmax3 fmedian3 fmin fmin3 fmod fract frexp hadd ilogb imageblock insert_bits isfinite isinf
    isnan isnormal isordered isunordered ldexp length length_squared line log log10 log2 mad24 madhi
    madsat matrix max max3 median3 mem_flags memory_order mesh min min3 mix modf mul24 mulhi
    nextafter normalize numeric_limits point popcount pow powr precise raytracing reflect refract
    reverse_bits rhadd rint rotate round rsqrt sampler saturate select sign signbit sin sincos sinh
    sinpi smoothstep sqrt step subsat tan tanh tanpi tensor transpose triangle trunc uniform vec
"""
GLOBALLY = re.compile(
    "|".join(_MEMBERS.split())
    + r"|(simd|simdgroup|quad|atomic|threadgroup|pack|unpack)_\w+|(texture|depth)(\dd|cube)\w*"
)
