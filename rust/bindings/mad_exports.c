// SPDX-License-Identifier: GPL-2.0
/* What verbena_mad exports to its clients. Kbuild makes the list of Rust symbols. */

#include <linux/export.h>
#include <verbena_mad.h>

EXPORT_SYMBOL_GPL(verbena_mad_register);
EXPORT_SYMBOL_GPL(verbena_mad_unregister);
EXPORT_SYMBOL_GPL(verbena_mad_qpn);
EXPORT_SYMBOL_GPL(verbena_mad_locate);
EXPORT_SYMBOL_GPL(verbena_mad_call);
EXPORT_SYMBOL_GPL(verbena_mad_start);
EXPORT_SYMBOL_GPL(verbena_mad_cancel);
EXPORT_SYMBOL_GPL(verbena_mad_reply);
EXPORT_SYMBOL_GPL(verbena_mad_discard);

#define EXPORT_RUST(symbol) extern int symbol; EXPORT_SYMBOL_GPL(symbol)
#include "mad_exports_generated.h"
