/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Transactions over InfiniBand management datagrams, also on RoCE.
 *
 * Every function needs process context and may sleep. Callbacks run in process
 * context, on any thread, and may use every function but
 * verbena_mad_unregister(). Numbers are in the host's byte order.
 * Documentation/mad.md has the limits.
 */
#ifndef VERBENA_MAD_H
#define VERBENA_MAD_H

#include <linux/socket.h>
#include <linux/types.h>

struct verbena_mad_client;
struct verbena_mad_request;

#define VERBENA_MAD_NO_VLAN 0xffff

enum verbena_mad_network {
	VERBENA_MAD_SUBNET,	/* InfiniBand, by LID alone */
	VERBENA_MAD_GLOBAL,	/* InfiniBand, with a global route header */
	VERBENA_MAD_ROCE_V1,
	VERBENA_MAD_ROCE_V2,
};

/**
 * struct verbena_mad_peer - a queue pair on another port
 * @network: how it is addressed
 * @gid: its port's GID; an IPv4 address is in mapped form
 * @local_gid: this port's GID
 * @qpn: its number
 * @qkey: its Q_Key
 * @pkey_index: the P_Key to send with, from queue pair 1
 * @vlan: on RoCE, the VLAN of @local_gid, or VERBENA_MAD_NO_VLAN
 * @lid: on InfiniBand, its port's LID
 * @path_bits: on InfiniBand, the low bits of this port's LID
 * @sl: the service level
 */
struct verbena_mad_peer {
	enum verbena_mad_network network;
	u8 gid[16];
	u8 local_gid[16];
	u32 qpn;
	u32 qkey;
	u16 pkey_index;
	u16 vlan;
	u16 lid;
	u8 path_bits;
	u8 sl;
};

/**
 * struct verbena_mad_message - a request or a reply
 * @method: IB_MGMT_METHOD_*; in a reply, 0 stands for the usual one
 * @rmpp: it travels by RMPP, as one that does not fit a datagram always does
 * @status: a reply's status
 * @attr_id: the attribute; a reply is sent with its request's
 * @attr_mod: the attribute's modifier
 * @class_header: the header of an RMPP class without an OUI, such as the SA's
 * @data: what follows the headers; it is copied when the message is sent
 * @len: its length; without RMPP it arrives padded with zeros
 */
struct verbena_mad_message {
	u8 method;
	bool rmpp;
	u16 status;
	u16 attr_id;
	u32 attr_mod;
	u8 class_header[28];
	const void *data;
	size_t len;
};

/**
 * struct verbena_mad_options - how long a call is tried
 * @timeout_ms: the wait for the reply after each try, 1 to 60000
 * @retries: the further tries, after a timeout or a BUSY
 * @no_reply: the call ends once it is queued or, by RMPP, acknowledged
 *
 * NULL in its place means 1000 ms and 3 retries.
 */
struct verbena_mad_options {
	u32 timeout_ms;
	u8 retries;
	bool no_reply;
};

enum verbena_mad_path {
	/* Queue pair 1. On RoCE, calls go from a queue pair of the client's own. */
	VERBENA_MAD_PATH_DEFAULT,
	/* Queue pair 1 alone. On RoCE with IPv4, its calls get no reply. */
	VERBENA_MAD_PATH_SHARED,
	/* A UD queue pair of the client's own. */
	VERBENA_MAD_PATH_ALTERNATE,
};

/**
 * struct verbena_mad_params - what a client registers for
 * @name: its name in sysfs, of 1 to 31 bytes
 * @mgmt_class: 0x03 to 0x4f
 * @class_version: the class's version
 * @oui: the vendor for the classes 0x30 to 0x4f, and otherwise 0
 * @methods: the requests that it serves; bit n stands for the method n
 * @path: the queue pairs that it uses
 * @pkey: the P_Key of an alternate path
 * @qkey: the Q_Key of an alternate path
 * @direct: callbacks for what has arrived run where it arrives. They hold up
 *	other datagrams, and must not use verbena_mad_call() or
 *	verbena_mad_locate().
 * @queue_limit: unanswered requests before more get BUSY, up to 1024; 0 for 64
 * @max_size: the most data taken by RMPP, up to 4 MiB; 0 for 1 MiB
 * @context: for the two callbacks
 * @request: a request has arrived. It is the client's, along with the peer and
 *	the message, until verbena_mad_reply() or verbena_mad_discard(). Those
 *	can come later, even after verbena_mad_unregister().
 * @removed: optional. The device has gone, and all calls have ended.
 */
struct verbena_mad_params {
	const char *name;
	u8 mgmt_class;
	u8 class_version;
	u32 oui;
	u64 methods[2];
	enum verbena_mad_path path;
	u16 pkey;
	u32 qkey;
	bool direct;
	u32 queue_limit;
	size_t max_size;
	void *context;
	void (*request)(void *context, struct verbena_mad_request *request,
			const struct verbena_mad_peer *from,
			const struct verbena_mad_message *message);
	void (*removed)(void *context);
};

/*
 * The end of a call. With an error of 0 there is a reply, whatever its status,
 * until the callback returns. The errors are -ETIMEDOUT, -EBUSY (the peer
 * stayed busy), -EMSGSIZE (a receiver had no room), -ECONNABORTED, -ECANCELED
 * and -ENODEV.
 */
typedef void (*verbena_mad_done_fn)(void *context, int error,
				    const struct verbena_mad_message *reply);

/*
 * Returns a client, or an ERR_PTR: -EINVAL, -ENODEV, -EOPNOTSUPP (iWARP),
 * -EADDRINUSE (another serves a method) or -ENOENT (the port lacks the P_Key).
 * Callbacks can come before it returns.
 */
struct verbena_mad_client *verbena_mad_register(const char *device, u32 port,
						const struct verbena_mad_params *params);

/*
 * Ends the client's calls with -ECANCELED, and waits for all its callbacks.
 * Only those may still be using the client.
 */
void verbena_mad_unregister(struct verbena_mad_client *client);

/* The queue pair that calls go from. An alternate path serves there too. */
u32 verbena_mad_qpn(struct verbena_mad_client *client);

/*
 * Finds queue pair 1 at an IPv4 or IPv6 address or, on InfiniBand, at ::LID.
 * It can take 3 s to fail with -EHOSTUNREACH.
 */
int verbena_mad_locate(struct verbena_mad_client *client, const struct sockaddr *address,
		       struct verbena_mad_peer *peer);

/*
 * Makes a call and waits for its end. A signal cancels it, with -EINTR. After
 * success, the caller frees reply->data with kvfree(). @reply may be NULL.
 */
int verbena_mad_call(struct verbena_mad_client *client, const struct verbena_mad_peer *to,
		     const struct verbena_mad_message *request,
		     const struct verbena_mad_options *options,
		     struct verbena_mad_message *reply);

/*
 * Starts a call, or fails: with -EAGAIN while 256 are open. After success,
 * @done is called exactly once. That can be before *@id is written, so @id
 * must not point to something that @done frees. It may be NULL.
 */
int verbena_mad_start(struct verbena_mad_client *client, const struct verbena_mad_peer *to,
		      const struct verbena_mad_message *request,
		      const struct verbena_mad_options *options,
		      verbena_mad_done_fn done, void *context, u64 *id);

/* Ends a call with -ECANCELED, unless it has ended. It does not wait for @done. */
bool verbena_mad_cancel(struct verbena_mad_client *client, u64 id);

/* Sends the reply and keeps it for repeats. It frees @request even if it fails. */
int verbena_mad_reply(struct verbena_mad_request *request,
		      const struct verbena_mad_message *reply);

/* Frees @request without a reply. */
void verbena_mad_discard(struct verbena_mad_request *request);

#endif /* VERBENA_MAD_H */
