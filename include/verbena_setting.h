/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _VERBENA_SETTING_H
#define _VERBENA_SETTING_H

#include <linux/moduleparam.h>
#include <linux/sysctl.h>

/* These are defined in rust/core. */
struct verbena_setting;
extern const struct kernel_param_ops verbena_setting_ops;
proc_handler verbena_setting_sysctl;

/*
 * Makes a Setting that Rust defines as `symbol` a module parameter too.
 * Parameters declared in Rust do not appear in sysfs.
 */
#define VERBENA_PARAM(name, symbol, perm, description)			\
	extern struct verbena_setting symbol;				\
	module_param_cb(name, &verbena_setting_ops, &symbol, perm);	\
	MODULE_PARM_DESC(name, description)

/* The same for an entry of a sysctl table. */
#define VERBENA_SYSCTL(name, symbol) {					\
	.procname	= name,						\
	.data		= &symbol,					\
	.mode		= 0644,						\
	.proc_handler	= verbena_setting_sysctl,			\
}

#endif /* _VERBENA_SETTING_H */
