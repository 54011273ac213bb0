/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _VERBENA_SETTING_H
#define _VERBENA_SETTING_H

#include <linux/moduleparam.h>

/* Both are defined in rust/core/setting.rs. */
struct verbena_setting;
extern const struct kernel_param_ops verbena_setting_ops;

/*
 * Makes a Setting that Rust defines as `symbol` a module parameter too.
 * Parameters declared in Rust do not appear in sysfs.
 */
#define VERBENA_PARAM(name, symbol, perm, description)			\
	extern struct verbena_setting symbol;				\
	module_param_cb(name, &verbena_setting_ops, &symbol, perm);	\
	MODULE_PARM_DESC(name, description)

#endif /* _VERBENA_SETTING_H */
