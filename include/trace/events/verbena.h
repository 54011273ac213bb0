/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM verbena

#if !defined(_TRACE_VERBENA_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_VERBENA_H

#include <linux/tracepoint.h>

TRACE_EVENT(verbena_connection,
	TP_PROTO(u64 id, const char *protocol, const char *peer, const char *state,
		 const char *cause),
	TP_ARGS(id, protocol, peer, state, cause),
	TP_STRUCT__entry(
		__field(u64, id)
		__string(protocol, protocol)
		__string(peer, peer)
		__string(state, state)
		__string(cause, cause)
	),
	TP_fast_assign(
		__entry->id = id;
		__assign_str(protocol);
		__assign_str(peer);
		__assign_str(state);
		__assign_str(cause);
	),
	TP_printk("id=%llu protocol=%s peer=%s state=%s cause=\"%s\"", __entry->id,
		  __get_str(protocol), __get_str(peer), __get_str(state), __get_str(cause))
);

TRACE_EVENT(verbena_post,
	TP_PROTO(u64 id, u64 ticket, u32 sent, u32 moved, bool signalled),
	TP_ARGS(id, ticket, sent, moved, signalled),
	TP_STRUCT__entry(
		__field(u64, id)
		__field(u64, ticket)
		__field(u32, sent)
		__field(u32, moved)
		__field(bool, signalled)
	),
	TP_fast_assign(
		__entry->id = id;
		__entry->ticket = ticket;
		__entry->sent = sent;
		__entry->moved = moved;
		__entry->signalled = signalled;
	),
	TP_printk("id=%llu ticket=%llu send_bytes=%u rdma_bytes=%u signalled=%d", __entry->id,
		  __entry->ticket, __entry->sent, __entry->moved, __entry->signalled)
);

TRACE_EVENT(verbena_complete,
	TP_PROTO(u64 id, u64 ticket),
	TP_ARGS(id, ticket),
	TP_STRUCT__entry(
		__field(u64, id)
		__field(u64, ticket)
	),
	TP_fast_assign(
		__entry->id = id;
		__entry->ticket = ticket;
	),
	TP_printk("id=%llu ticket=%llu", __entry->id, __entry->ticket)
);

TRACE_EVENT(verbena_receive,
	TP_PROTO(u64 id, u32 bytes),
	TP_ARGS(id, bytes),
	TP_STRUCT__entry(
		__field(u64, id)
		__field(u32, bytes)
	),
	TP_fast_assign(
		__entry->id = id;
		__entry->bytes = bytes;
	),
	TP_printk("id=%llu bytes=%u", __entry->id, __entry->bytes)
);

#endif /* _TRACE_VERBENA_H */

#include <trace/define_trace.h>
