// SPDX-License-Identifier: GPL-2.0
/*
 * A client of verbena_mad's C interface, for the tests.
 *
 * Writing "COMMAND [NAME=VALUE...]" to /proc/verbena_mad_test runs a command and
 * gives its error. Reading gives the counts.
 *
 * open, close	register and unregister the one client
 * call		make @count blocking calls, and check their replies
 * start	start @count calls
 * cancel	cancel those
 * run		keep @count calls open for @ms
 * release	answer the requests that are held, and let slow callbacks return
 */

#include <linux/delay.h>
#include <linux/inet.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <net/net_namespace.h>
#include <rdma/ib_mad.h>
#include <verbena_mad.h>

#include "mad_protocol.h"

#define MAX_CALLS 300
#define MAX_HELD 64

#define ARGUMENTS(X) \
	X(path) X(pkey) X(qkey) X(direct) X(queue) X(limit) X(serve) X(class) X(oui) X(qpn) \
	X(method) X(attribute) X(send) X(want) X(rmpp) X(timeout) X(retries) X(oneway) X(count) X(ms)

#define COUNTS(X) \
	X(started) X(ended) X(replied) X(corrupt) X(timed_out) X(busy) X(cancelled) X(no_device) \
	X(twice) X(served) X(in_place) X(held) X(sleeping) X(removed) X(late) X(rate)

struct arguments {
	const char *device, *to;
#define X(name) u32 name;
	ARGUMENTS(X)
#undef X
};

static struct {
#define X(name) atomic_t name;
	COUNTS(X)
#undef X
} counts;

/* What the calls of one command have in common. */
struct plan {
	struct verbena_mad_peer peer;
	struct verbena_mad_message request;
	struct verbena_mad_options options;
};

struct call {
	u64 id;
	u32 want;
	atomic_t open;
	/* If set, each end starts another call until the deadline. */
	const struct plan *again;
};

/* Held for reading by commands that use the client. */
static DECLARE_RWSEM(client_lock);
static struct verbena_mad_client *client;
static bool registered;

static struct call calls[MAX_CALLS];
static unsigned long deadline;
static DECLARE_WAIT_QUEUE_HEAD(changed);

static DEFINE_MUTEX(held_lock);
static struct {
	struct verbena_mad_request *request;
	const struct verbena_mad_message *message;
} held[MAX_HELD];
static atomic_t releases;

static int fill(struct verbena_mad_message *message, size_t len)
{
	void *data = kvmalloc(len, GFP_KERNEL);

	if (!data)
		return -ENOMEM;
	test_fill(data, len);
	message->data = data;
	message->len = len;
	return 0;
}

static void answer(struct verbena_mad_request *request, const struct verbena_mad_message *message)
{
	struct verbena_mad_message reply = { .attr_mod = atomic_read(&counts.served) };

	if (message->rmpp && !test_check(message->data, message->len)) {
		atomic_inc(&counts.corrupt);
		reply.status = TEST_CORRUPT;
	}
	if (message->method == IB_MGMT_METHOD_SEND || fill(&reply, min(message->attr_mod, SZ_8M))) {
		verbena_mad_discard(request);
		return;
	}
	verbena_mad_reply(request, &reply);
	kvfree(reply.data);
}

static void note_callback(void)
{
	if (!READ_ONCE(registered))
		atomic_inc(&counts.late);
}

/* Whether this is where ib_mad takes its completions. */
static bool is_in_place(void)
{
	char name[32];

	snprintf(name, sizeof(name), "%ps", current_work() ? current_work()->func : NULL);
	return strstarts(name, "ib_cq_poll_work");
}

static void on_request(void *context, struct verbena_mad_request *request,
		       const struct verbena_mad_peer *from,
		       const struct verbena_mad_message *message)
{
	struct verbena_mad_message echo = { .method = IB_MGMT_METHOD_GET, .attr_id = TEST_ECHO };
	struct verbena_mad_peer back = *from;
	int seen = atomic_read(&releases);

	atomic_inc(&counts.served);
	atomic_add(is_in_place(), &counts.in_place);
	switch (message->attr_id) {
	case TEST_HOLD:
		scoped_guard(mutex, &held_lock) {
			int index = atomic_read(&counts.held);

			if (index == MAX_HELD)
				break;
			held[index].request = request;
			held[index].message = message;
			atomic_inc(&counts.held);
			return;
		}
		break;
	case TEST_SLOW:
		atomic_inc(&counts.sleeping);
		wait_event_timeout(changed, atomic_read(&releases) != seen, 100 * HZ);
		atomic_dec(&counts.sleeping);
		break;
	case TEST_RELAY:
		back.qpn = 1;
		if (verbena_mad_call(client, &back, &echo, NULL, NULL)) {
			verbena_mad_discard(request);
			return;
		}
		break;
	}
	answer(request, message);
	note_callback();
}

static void on_removed(void *context)
{
	atomic_inc(&counts.removed);
	note_callback();
}

static int judge(const struct verbena_mad_message *reply, u32 want)
{
	if (reply->status == IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB)
		return -EPROTONOSUPPORT;
	if (reply->status || reply->len < want || (reply->rmpp && reply->len != want) ||
	    !test_check(reply->data, want))
		return -EBADMSG;
	return 0;
}

static int start_one(struct call *call, const struct plan *plan);

static void on_done(void *context, int error, const struct verbena_mad_message *reply)
{
	struct call *call = context;

	if (!atomic_xchg(&call->open, 0))
		atomic_inc(&counts.twice);
	switch (error ?: judge(reply, call->want)) {
	case 0:
		atomic_inc(&counts.replied);
		break;
	case -ETIMEDOUT:
		atomic_inc(&counts.timed_out);
		break;
	case -EBUSY:
		atomic_inc(&counts.busy);
		break;
	case -ECANCELED:
		atomic_inc(&counts.cancelled);
		break;
	case -ENODEV:
		atomic_inc(&counts.no_device);
		break;
	case -EBADMSG:
		atomic_inc(&counts.corrupt);
		break;
	}
	if (call->again && time_before(jiffies, deadline))
		start_one(call, call->again);
	note_callback();
	if (atomic_inc_return(&counts.ended) == atomic_read(&counts.started))
		wake_up_all(&changed);
}

static int start_one(struct call *call, const struct plan *plan)
{
	int error;

	call->want = plan->request.attr_mod;
	atomic_set(&call->open, 1);
	atomic_inc(&counts.started);
	error = verbena_mad_start(client, &plan->peer, &plan->request, &plan->options, on_done,
				  call, &call->id);
	if (error) {
		atomic_set(&call->open, 0);
		atomic_dec(&counts.started);
	}
	return error;
}

static int start_all(const struct plan *plan, u32 count, bool again)
{
	int error = count > MAX_CALLS ? -E2BIG : 0;

	for (struct call *call = calls; count && !error && call < calls + MAX_CALLS; call++) {
		if (atomic_read(&call->open))
			continue;
		call->again = again ? plan : NULL;
		error = start_one(call, plan);
		count--;
	}
	return error;
}

static int run(const struct plan *plan, const struct arguments *args)
{
	int before = atomic_read(&counts.replied), error;
	ktime_t start = ktime_get();

	deadline = jiffies + msecs_to_jiffies(args->ms);
	error = start_all(plan, args->count, true);
	wait_event_idle(changed, atomic_read(&counts.ended) == atomic_read(&counts.started));
	atomic_set(&counts.rate, div64_u64((u64)(atomic_read(&counts.replied) - before) * NSEC_PER_SEC,
					   ktime_get() - start));
	return error;
}

static int call_all(const struct plan *plan, u32 count)
{
	struct verbena_mad_message reply;
	int error = 0;

	while (count-- && !error) {
		error = verbena_mad_call(client, &plan->peer, &plan->request, &plan->options, &reply);
		if (error)
			break;
		error = judge(&reply, plan->request.attr_mod);
		kvfree(reply.data);
	}
	return error;
}

static int make_calls(const char *command, const struct arguments *args)
{
	struct sockaddr_storage address;
	struct plan plan = {
		.request = {
			.method = args->method,
			.rmpp = args->rmpp,
			.attr_id = args->attribute,
			.attr_mod = args->want,
		},
		.options = { args->timeout, args->retries, args->oneway },
	};
	int error;

	error = inet_pton_with_scope(&init_net, AF_UNSPEC, args->to, NULL, &address) ?:
		verbena_mad_locate(client, (struct sockaddr *)&address, &plan.peer) ?:
		fill(&plan.request, args->send);
	if (error)
		return error;
	plan.peer.qpn = args->qpn;
	plan.peer.qkey = args->qkey ?: plan.peer.qkey;

	if (!strcmp(command, "call"))
		error = call_all(&plan, args->count);
	else if (!strcmp(command, "start"))
		error = start_all(&plan, args->count, false);
	else
		error = strcmp(command, "run") ? -EINVAL : run(&plan, args);
	kvfree(plan.request.data);
	return error;
}

static int open_client(const struct arguments *args)
{
	struct verbena_mad_params params = {
		.name = "test",
		.mgmt_class = args->class,
		.class_version = 1,
		.oui = args->oui,
		.methods = { args->serve },
		.path = args->path,
		.pkey = args->pkey,
		.qkey = args->qkey,
		.direct = args->direct,
		.queue_limit = args->queue,
		.max_size = args->limit,
		.request = on_request,
		.removed = on_removed,
	};
	struct verbena_mad_client *new;

	guard(rwsem_write)(&client_lock);
	if (client)
		return -EEXIST;
	memset(&counts, 0, sizeof(counts));
	WRITE_ONCE(registered, true);
	new = verbena_mad_register(args->device, 1, &params);
	if (IS_ERR(new))
		return PTR_ERR(new);
	client = new;
	return 0;
}

static void close_client(void)
{
	guard(rwsem_write)(&client_lock);
	if (client)
		verbena_mad_unregister(client);
	WRITE_ONCE(registered, false);
	client = NULL;
}

static void release(void)
{
	atomic_inc(&releases);
	wake_up_all(&changed);
	guard(mutex)(&held_lock);
	for (int i = atomic_xchg(&counts.held, 0); i--;)
		answer(held[i].request, held[i].message);
}

static int parse(char *word, struct arguments *args)
{
	const char *name = strsep(&word, "=");

	if (!word)
		return -EINVAL;
#define X(field) if (!strcmp(name, #field)) return kstrtou32(word, 0, &args->field);
	ARGUMENTS(X)
#undef X
	if (!strcmp(name, "device"))
		args->device = word;
	else if (!strcmp(name, "to"))
		args->to = word;
	else
		return -EINVAL;
	return 0;
}

static int execute(char *line)
{
	struct arguments args = {
		.device = "rxe0", .to = "", .class = TEST_CLASS, .oui = TEST_OUI, .pkey = 0xffff,
		.serve = BIT(IB_MGMT_METHOD_GET) | BIT(IB_MGMT_METHOD_SET) | BIT(IB_MGMT_METHOD_SEND),
		.qpn = 1, .method = IB_MGMT_METHOD_GET, .attribute = TEST_ECHO,
		.timeout = 5000, .retries = 5, .count = 1,
	};
	const char *command = strsep(&line, " ");

	while (line)
		if (parse(strsep(&line, " "), &args))
			return -EINVAL;

	if (!strcmp(command, "open"))
		return open_client(&args);
	if (!strcmp(command, "close")) {
		close_client();
		return 0;
	}
	if (!strcmp(command, "release")) {
		release();
		return 0;
	}

	guard(rwsem_read)(&client_lock);
	if (!client)
		return -ENOTCONN;
	if (strcmp(command, "cancel"))
		return make_calls(command, &args);
	for (int i = 0; i < MAX_CALLS; i++)
		verbena_mad_cancel(client, calls[i].id);
	return 0;
}

static ssize_t test_write(struct file *file, const char __user *input, size_t len, loff_t *position)
{
	char *line __free(kfree) = memdup_user_nul(input, min(len, PAGE_SIZE));

	if (IS_ERR(line))
		return PTR_ERR(line);
	return execute(strim(line)) ?: len;
}

static int test_show(struct seq_file *out, void *unused)
{
#define X(name) seq_printf(out, #name " %d\n", atomic_read(&counts.name));
	COUNTS(X)
#undef X
	return 0;
}

static int test_open(struct inode *inode, struct file *file)
{
	return single_open(file, test_show, NULL);
}

static const struct proc_ops test_ops = {
	.proc_open = test_open,
	.proc_read = seq_read,
	.proc_write = test_write,
	.proc_lseek = seq_lseek,
	.proc_release = single_release,
};

static int __init test_init(void)
{
	return proc_create(KBUILD_MODNAME, 0600, NULL, &test_ops) ? 0 : -ENOMEM;
}

static void __exit test_exit(void)
{
	remove_proc_entry(KBUILD_MODNAME, NULL);
	close_client();
	release();
	WARN_ON(atomic_read(&counts.started) != atomic_read(&counts.ended));
	WARN_ON(atomic_read(&counts.twice) || atomic_read(&counts.late));
}

module_init(test_init);
module_exit(test_exit);
MODULE_DESCRIPTION("A client of verbena_mad's C interface, for the tests");
MODULE_LICENSE("GPL");
