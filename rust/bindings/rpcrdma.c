// SPDX-License-Identifier: GPL-2.0
/* The sysctls of rpcrdma, and the inline functions and macros that it calls. */

#include <linux/module.h>
#include <linux/percpu_counter.h>
#include <linux/seq_file.h>
#include <linux/sunrpc/addr.h>
#include <linux/sunrpc/bc_xprt.h>
#include <linux/sunrpc/clnt.h>
#include <linux/sunrpc/svc_xprt.h>
#include <verbena_setting.h>

#ifdef __BINDGEN__
const unsigned int VERBENA_SHIM_HZ = HZ;
#endif

/* Sysctls */

extern struct verbena_setting rpcrdma_slot_table_entries, rpcrdma_max_inline_read,
	rpcrdma_max_inline_write, rpcrdma_inline_write_padding, rpcrdma_memreg_strategy,
	rpcrdma_pad_optimize, rpcrdma_max_requests, rpcrdma_max_req_size,
	rpcrdma_max_outbound_read_requests;
proc_handler rpcrdma_counter_sysctl;

struct percpu_counter rpcrdma_counters[5];

#define COUNTER(name, index) {				\
	.procname	= "rdma_stat_" name,		\
	.data		= &rpcrdma_counters[index],	\
	.mode		= 0644,				\
	.proc_handler	= rpcrdma_counter_sysctl,	\
}

static const struct ctl_table client_sysctls[] = {
	VERBENA_SYSCTL("rdma_slot_table_entries", rpcrdma_slot_table_entries),
	VERBENA_SYSCTL("rdma_max_inline_read", rpcrdma_max_inline_read),
	VERBENA_SYSCTL("rdma_max_inline_write", rpcrdma_max_inline_write),
	VERBENA_SYSCTL("rdma_inline_write_padding", rpcrdma_inline_write_padding),
	VERBENA_SYSCTL("rdma_memreg_strategy", rpcrdma_memreg_strategy),
	VERBENA_SYSCTL("rdma_pad_optimize", rpcrdma_pad_optimize),
};

static const struct ctl_table server_sysctls[] = {
	VERBENA_SYSCTL("max_requests", rpcrdma_max_requests),
	VERBENA_SYSCTL("max_req_size", rpcrdma_max_req_size),
	VERBENA_SYSCTL("max_outbound_read_requests", rpcrdma_max_outbound_read_requests),
	COUNTER("read", 0),
	COUNTER("recv", 1),
	COUNTER("write", 2),
	COUNTER("sq_starve", 3),
	COUNTER("rq_starve", 4),
	COUNTER("rq_poll", 4),
	COUNTER("rq_prod", 4),
	COUNTER("sq_poll", 4),
	COUNTER("sq_prod", 4),
};

struct ctl_table_header *verbena_shim_register_client_sysctls(void)
{
	return register_sysctl("sunrpc", client_sysctls);
}

struct ctl_table_header *verbena_shim_register_server_sysctls(void)
{
	return register_sysctl("sunrpc/svc_rdma", server_sysctls);
}

int verbena_shim_percpu_counter_init_many(struct percpu_counter *counter, u32 count)
{
	return percpu_counter_init_many(counter, 0, GFP_KERNEL, count);
}

void verbena_shim_percpu_counter_destroy_many(struct percpu_counter *counter, u32 count)
{
	percpu_counter_destroy_many(counter, count);
}

void verbena_shim_percpu_counter_inc(struct percpu_counter *counter)
{
	percpu_counter_inc(counter);
}

void verbena_shim_percpu_counter_set(struct percpu_counter *counter, s64 value)
{
	percpu_counter_set(counter, value);
}

s64 verbena_shim_percpu_counter_sum_positive(struct percpu_counter *counter)
{
	return percpu_counter_sum_positive(counter);
}

/* sunrpc */

void verbena_shim_xprt_set_bound(struct rpc_xprt *xprt)
{
	xprt_set_bound(xprt);
}

void verbena_shim_xprt_set_connected(struct rpc_xprt *xprt)
{
	xprt_set_connected(xprt);
}

bool verbena_shim_xprt_connected(struct rpc_xprt *xprt)
{
	return xprt_connected(xprt);
}

void verbena_shim_xprt_clear_connecting(struct rpc_xprt *xprt)
{
	xprt_clear_connecting(xprt);
}

void verbena_shim_rpc_set_port(struct sockaddr *address, u16 port)
{
	rpc_set_port(address, port);
}

void verbena_shim_xdr_buf_init(struct xdr_buf *buf, void *start, size_t len)
{
	xdr_buf_init(buf, start, len);
}

void verbena_shim_svc_xprt_set_local(struct svc_xprt *xprt, const struct sockaddr *address,
				     size_t len)
{
	svc_xprt_set_local(xprt, address, len);
}

void verbena_shim_svc_xprt_set_remote(struct svc_xprt *xprt, const struct sockaddr *address,
				      size_t len)
{
	svc_xprt_set_remote(xprt, address, len);
}

/* The rest */

bool verbena_shim_test_bit(unsigned int bit, const unsigned long *flags)
{
	return test_bit(bit, flags);
}

bool verbena_shim_test_and_set_bit(unsigned int bit, unsigned long *flags)
{
	return test_and_set_bit(bit, flags);
}

void verbena_shim_clear_bit(unsigned int bit, unsigned long *flags)
{
	clear_bit(bit, flags);
}

void verbena_shim_spin_lock(spinlock_t *lock)
{
	spin_lock(lock);
}

void verbena_shim_spin_unlock(spinlock_t *lock)
{
	spin_unlock(lock);
}

unsigned long verbena_shim_jiffies(void)
{
	return jiffies;
}

void verbena_shim_flush_workqueue(struct workqueue_struct *queue)
{
	flush_workqueue(queue);
}

struct page *verbena_shim_alloc_page(gfp_t gfp)
{
	return alloc_page(gfp);
}

struct page *verbena_shim_virt_to_page(const void *bytes)
{
	return virt_to_page(bytes);
}

void verbena_shim___module_get(struct module *module)
{
	__module_get(module);
}

void verbena_shim_module_put(struct module *module)
{
	module_put(module);
}
