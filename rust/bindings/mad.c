// SPDX-License-Identifier: GPL-2.0
/* Inline functions and macros that verbena_mad calls. */

#include <linux/random.h>
#include <linux/ratelimit.h>
#include <linux/siphash.h>
#include <linux/string.h>
#include <linux/utsname.h>
#include <verbena_mad.h>

void verbena_shim_copy_host_name(char *to, size_t size)
{
	strscpy_pad(to, init_utsname()->nodename, size);
}

/* Not the core's limit, which a flood of datagrams must not use up. */
static DEFINE_RATELIMIT_STATE(log_limit, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);

bool verbena_shim_mad_may_log(void)
{
	return ___ratelimit(&log_limit, "verbena_mad");
}
