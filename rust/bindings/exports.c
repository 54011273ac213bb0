// SPDX-License-Identifier: GPL-2.0
/* What verbena_core exports to the transports. Kbuild makes the list of Rust symbols. */

#include <linux/export.h>
#include <verbena_setting.h>

EXPORT_SYMBOL_GPL(verbena_setting_ops);
EXPORT_SYMBOL_GPL(verbena_setting_sysctl);

#define EXPORT_RUST(symbol) extern int symbol; EXPORT_SYMBOL_GPL(symbol)
#include "exports_generated.h"
