/* The daemon's half of the plugin, without Slurm. Built with the sanitizers by test_plugin.py. */
#include "daemon.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static const char WHOLE[] = "queuewise 1\nsay One %s.\nsay Two.\nend\n";

static bool parse(struct qw_reply *reply, const char *bytes, size_t length)
{
    memcpy(reply->text, bytes, length);
    reply->length = length;
    return qw_parse(reply);
}

static void values_are_escaped_and_cut(struct qw_request *request)
{
    static const char expected[] = "job-name=a\"%0A%25s%FF\n";
    qw_add(request, "job-name", "a\"\n%s\xff");
    assert(request->length == strlen(expected) && !memcmp(request->text, expected, request->length));
    char *huge = calloc(100000, 1);
    memset(huge, '\n', 99999);
    qw_add(request, "x", huge);
    assert(request->length == strlen(expected) + 3 + 3 * QW_MOST_VALUE_BYTES && !request->overflowed);
    for (int again = 0; again < 10; again++)
        qw_add(request, "x", huge);
    assert(request->overflowed && request->length == QW_MOST_REQUEST_BYTES);
    free(huge);
}

static void only_a_whole_reply_counts(struct qw_reply *reply)
{
    assert(parse(reply, WHOLE, strlen(WHOLE)));
    assert(reply->line_count == 2 && !strcmp(reply->lines[0], "One %s."));
    for (size_t length = 0; length < strlen(WHOLE); length++)
        assert(!parse(reply, WHOLE, length) && !reply->line_count);
    static const char *const wrong[] = {
        "queuewise 2\nsay A\nend\n",       "queuewise 1\nend\n",
        "queuewise 1\nsay \x1b[2J\nend\n", "queuewise 1\nsay A\nend\nmore",
        "queuewise 1\nsay A\nlimit 5\nend\n",
    };
    for (size_t place = 0; place < sizeof wrong / sizeof *wrong; place++)
        assert(!parse(reply, wrong[place], strlen(wrong[place])));
}

static void damaged_replies_stay_in_bounds(struct qw_reply *reply)
{
    static char bytes[QW_MOST_REPLY_BYTES];
    static const char *const pieces[] = {"say ", "say x\n", "say y\n", "\n", "limit ", "7", "end\n"};
    int accepted = 0;
    srand(1);
    for (int round = 0; round < 50000; round++) {
        size_t length = strlen(strcpy(bytes, "queuewise 1\n")), most = round % 100 ? 40 : sizeof bytes;
        for (const char *piece; length + strlen(piece = pieces[rand() % 7]) <= most; length += strlen(piece))
            memcpy(bytes + length, piece, strlen(piece));
        if (round % 3 == 0)
            bytes[(size_t)rand() % length] = (char)rand();
        accepted += parse(reply, bytes, length);
        for (size_t line = 0; line < reply->line_count; line++)
            assert(reply->lines[line] + strlen(reply->lines[line]) < reply->text + length);
    }
    assert(accepted > 100);
}

int main(int count, char **arguments)
{
    assert(count == 2);
    struct qw_request *request = calloc(1, sizeof *request);
    struct qw_reply *reply = calloc(1, sizeof *reply);
    assert(!strcmp(qw_ask(arguments[1], 500, request, reply), "the daemon cannot be reached"));
    assert(!strcmp(qw_ask(arguments[1], 0, request, reply), "the daemon did not answer in time"));
    values_are_escaped_and_cut(request);
    assert(!strcmp(qw_ask(arguments[1], 500, request, reply), "the job's options are too long"));
    only_a_whole_reply_counts(reply);
    damaged_replies_stay_in_bounds(reply);
    free(request);
    free(reply);
    return 0;
}
