// What the audit library needs of the processor: `system_call`.
#pragma once

#if defined(__x86_64__)
#include "x86_64.h"
#elif defined(__aarch64__)
#include "aarch64.h"
#else
#error "rtrace supports only x86-64 and AArch64; a port adds a header to cli/audit/arch"
#endif
