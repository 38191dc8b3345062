/* The half of the plugin that talks to the daemon. It knows nothing of Slurm. */
#ifndef QUEUEWISE_DAEMON_H
#define QUEUEWISE_DAEMON_H

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

enum { QW_MOST_VALUE_BYTES = 1024, QW_MOST_REQUEST_BYTES = 16384, QW_MOST_REPLY_BYTES = 8192, QW_MOST_LINES = 20 };

struct qw_request {
    char text[QW_MOST_REQUEST_BYTES];
    size_t length;
    bool overflowed;
};

struct qw_reply {
    char text[QW_MOST_REPLY_BYTES + 1];
    size_t length;
    const char *lines[QW_MOST_LINES]; /* Printable ASCII, inside text. */
    size_t line_count;
    bool is_refusal;
    long taken_ms;
};

/* Add an option to a zeroed request. Any bytes will do; a long value is cut. */
void qw_add(struct qw_request *request, const char *name, const char *value);

/* Split the reply's text. False, with no lines, unless it is a whole answer of the daemon's. */
bool qw_parse(struct qw_reply *reply);

/* Returns within the deadline: NULL with a reply, or else why there is none. */
const char *qw_ask(const char *socket, long deadline_ms, const struct qw_request *request, struct qw_reply *reply);

#pragma GCC visibility pop

#endif
