// SPDX-License-Identifier: GPL-2.0
/*
 * A peer that uses libibumad, and with it ib_mad and the kernel's own RMPP, on rxe0.
 *
 * umad ping GID-INDEX ADDRESS			prints the status and the host's name
 * umad call GID-INDEX ADDRESS SEND WANT	makes a call of the test class, and checks it
 * umad run GID-INDEX ADDRESS DEPTH MS		prints the calls a second
 * umad flood GID-INDEX ADDRESS			sends pings, calls and rubbish until it is killed
 * umad serve					serves the test class until it is killed
 * umad pong NAME				answers pings until it is killed
 *
 * The last three create the file "umad.ready" once they have begun.
 */

#include <arpa/inet.h>
#include <endian.h>
#include <err.h>
#include <errno.h>
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../../modules/mad_protocol.h"

#define PING_CLASS 0x32
#define HEADERS 40
#define DATAGRAM 256
#define MAX_DATA (1 << 20)
#define TIMEOUT_MS 5000
#define RETRIES 10

static int port;
static uint32_t agent;
static struct ib_user_mad *umad;
static struct umad_vendor_packet *mad;
static ib_mad_addr_t peer;
static uint8_t class;
static uint32_t oui;

static void attach(bool ping, bool serve, bool rmpp)
{
	struct umad_reg_attr attributes = {
		.mgmt_class = class = ping ? PING_CLASS : TEST_CLASS,
		.mgmt_class_version = 1,
		.oui = oui = ping ? UMAD_OPENIB_OUI : TEST_OUI,
		.method_mask = { serve ? 1 << UMAD_METHOD_GET | 1 << UMAD_METHOD_SET : 0 },
		.rmpp_version = rmpp,
	};

	port = umad_open_port("rxe0", 1);
	if (port < 0 || umad_register2(port, &attributes, &agent))
		errx(1, "cannot register on rxe0");
	umad = calloc(1, umad_size() + HEADERS + MAX_DATA);
	if (!umad)
		err(1, "calloc");
	mad = umad_get_mad(umad);
}

static void aim(const char *gid_index, const char *address)
{
	peer = (ib_mad_addr_t){
		.qpn = htobe32(1),
		.qkey = htobe32(UMAD_QKEY),
		.grh_present = 1,
		.gid_index = atoi(gid_index),
		.hop_limit = 64,
	};
	if (inet_pton(AF_INET6, address, peer.gid) != 1)
		errx(1, "%s is not an IPv6 address", address);
}

static void announce(void)
{
	FILE *file = fopen("umad.ready", "w");

	if (!file || fclose(file))
		err(1, "umad.ready");
}

static void transmit(size_t len, int timeout)
{
	bool rmpp = HEADERS + len > DATAGRAM;

	mad->rmpp_hdr = (struct umad_rmpp_hdr){ 0 };
	if (rmpp)
		mad->rmpp_hdr = (struct umad_rmpp_hdr){ 1, 1, UMAD_RMPP_FLAG_ACTIVE };
	if (umad_send(port, agent, umad, rmpp ? HEADERS + len : DATAGRAM, timeout, RETRIES))
		err(1, "umad_send");
}

static void prepare(uint8_t method, uint16_t attribute, uint32_t modifier)
{
	static uint32_t serial;

	memset(mad, 0, DATAGRAM);
	mad->mad_hdr = (struct umad_hdr){
		.base_version = UMAD_BASE_VERSION,
		.mgmt_class = class,
		.class_version = 1,
		.method = method,
		.tid = htobe64(++serial),
		.attr_id = htobe16(attribute),
		.attr_mod = htobe32(modifier),
	};
	for (int i = 0; i < 3; i++)
		mad->oui[i] = oui >> (16 - 8 * i);
	umad->addr = peer;
}

/* Returns the length of the data. */
static size_t receive(void)
{
	int len = HEADERS + MAX_DATA;

	if (umad_recv(port, umad, &len, -1) < 0)
		err(1, "umad_recv");
	if (umad_status(umad))
		errx(1, "no reply: %s", strerror(umad_status(umad)));
	return len - HEADERS;
}

static bool came_by_rmpp(void)
{
	return mad->rmpp_hdr.rmpp_rtime_flags & UMAD_RMPP_FLAG_ACTIVE;
}

static void ask(size_t send, size_t want)
{
	prepare(send ? UMAD_METHOD_SET : UMAD_METHOD_GET, TEST_ECHO, want);
	test_fill(mad->data, send);
	transmit(send, TIMEOUT_MS);
}

static void expect(size_t want)
{
	size_t len = receive();

	if (mad->mad_hdr.status || (came_by_rmpp() ? len != want : len < want) ||
	    !test_check(mad->data, want))
		errx(1, "a wrong reply: status %#x, %zu bytes", be16toh(mad->mad_hdr.status), len);
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static void run(int depth, int ms)
{
	double start = seconds();
	int done = 0;

	for (int i = 0; i < depth; i++)
		ask(0, 0);
	for (; depth; done++) {
		expect(0);
		if (seconds() - start < ms / 1e3)
			ask(0, 0);
		else
			depth--;
	}
	printf("%.0f\n", done / (seconds() - start));
}

static void flood(void)
{
	for (unsigned int sent = 0;; sent++) {
		class = sent & 1 ? PING_CLASS : TEST_CLASS;
		oui = sent & 1 ? UMAD_OPENIB_OUI : TEST_OUI;
		prepare(UMAD_METHOD_GET, TEST_ECHO, 0);
		if (sent & 2)
			mad->rmpp_hdr = (struct umad_rmpp_hdr){ 1, rand() % 6, rand() | 1, 0, htobe32(rand() % 3) };
		/* ib_umad refuses what looks like a repeat of a send in progress. */
		if (umad_send(port, agent, umad, DATAGRAM, 0, 0) && errno != EINVAL)
			err(1, "umad_send");
		if (sent == 1000)
			announce();
	}
}

static void serve(const char *name)
{
	announce();
	for (;;) {
		size_t len = receive(), want = be32toh(mad->mad_hdr.attr_mod);

		if (want > MAX_DATA)
			continue;
		if (came_by_rmpp() && !test_check(mad->data, len))
			mad->mad_hdr.status = htobe16(TEST_CORRUPT);
		mad->mad_hdr.method = UMAD_METHOD_GET_RESP;
		test_fill(mad->data, want);
		if (name)
			snprintf((char *)mad->data, sizeof(mad->data), "%s", name);
		transmit(want, 0);
	}
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (argc >= 4)
		aim(argv[2], argv[3]);
	if (!strcmp(mode, "ping") && argc == 4) {
		attach(true, false, false);
		prepare(UMAD_METHOD_GET, 0, 0);
		transmit(0, TIMEOUT_MS);
		receive();
		printf("%#x %.216s\n", be16toh(mad->mad_hdr.status), mad->data);
	} else if (!strcmp(mode, "call") && argc == 6 && atoi(argv[4]) <= MAX_DATA) {
		attach(false, false, true);
		ask(atoi(argv[4]), atoi(argv[5]));
		expect(atoi(argv[5]));
	} else if (!strcmp(mode, "run") && argc == 6) {
		attach(false, false, false);
		run(atoi(argv[4]), atoi(argv[5]));
	} else if (!strcmp(mode, "flood") && argc == 4) {
		attach(false, false, false);
		flood();
	} else if (!strcmp(mode, "serve") && argc == 2) {
		attach(false, true, true);
		serve(NULL);
	} else if (!strcmp(mode, "pong") && argc == 3) {
		attach(true, true, false);
		serve(argv[2]);
	} else {
		errx(2, "the top of umad.c says how to use it");
	}
	return 0;
}
