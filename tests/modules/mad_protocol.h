/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The class that the tests of verbena_mad speak, in the kernel and in user space.
 *
 * A request's modifier is the length of the reply that it wants. A reply's is
 * the number of requests that its sender has been given.
 */
#ifndef MAD_PROTOCOL_H
#define MAD_PROTOCOL_H

#define TEST_CLASS 0x31
#define TEST_OUI 0x025642

enum {
	TEST_ECHO = 0x10,	/* answered at once */
	TEST_HOLD,		/* answered on command */
	TEST_SLOW,		/* answered by a callback that waits for a command */
	TEST_RELAY,		/* answered after a blocking call back to the requester's host */
};

/* The status of the reply to a request by RMPP whose data is wrong. */
#define TEST_CORRUPT 0x0200

/* It depends on the length too, so that a wrong length is wrong data. */
static inline unsigned char test_byte(size_t index, size_t len)
{
	return (unsigned int)(index + len * 977) * 2654435761u >> 24;
}

static inline void test_fill(unsigned char *data, size_t len)
{
	for (size_t i = 0; i < len; i++)
		data[i] = test_byte(i, len);
}

static inline bool test_check(const unsigned char *data, size_t len)
{
	for (size_t i = 0; i < len; i++)
		if (data[i] != test_byte(i, len))
			return false;
	return true;
}

#endif /* MAD_PROTOCOL_H */
