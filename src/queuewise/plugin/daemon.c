#include "daemon.h"

#include <curl/curl.h>
#include <string.h>

static void put(struct qw_request *request, char byte)
{
    if (request->length < sizeof request->text)
        request->text[request->length++] = byte;
    else
        request->overflowed = true;
}

static bool is_printable(char byte)
{
    return byte >= ' ' && byte <= '~';
}

void qw_add(struct qw_request *request, const char *name, const char *value)
{
    static const char hex[] = "0123456789ABCDEF";
    while (*name)
        put(request, *name++);
    put(request, '=');
    for (size_t place = 0; place < QW_MOST_VALUE_BYTES && value[place]; place++) {
        if (is_printable(value[place]) && value[place] != '%') {
            put(request, value[place]);
        } else {
            put(request, '%');
            put(request, hex[(unsigned char)value[place] / 16]);
            put(request, hex[(unsigned char)value[place] % 16]);
        }
    }
    put(request, '\n');
}

static bool parse_lines(struct qw_reply *reply)
{
    static const char first[] = "queuewise 1\n";
    for (size_t place = 0; place < reply->length; place++)
        if (!is_printable(reply->text[place]) && reply->text[place] != '\n')
            return false;
    reply->text[reply->length] = '\0';
    if (strncmp(reply->text, first, strlen(first)))
        return false;
    for (char *line = reply->text + strlen(first), *end; strcmp(line, "end\n"); line = end + 1) {
        if (!(end = strchr(line, '\n')))
            return false;
        *end = '\0';
        if (strncmp(line, "say ", 4) || reply->line_count == QW_MOST_LINES)
            return false;
        reply->lines[reply->line_count++] = line + 4;
    }
    return reply->line_count > 0;
}

bool qw_parse(struct qw_reply *reply)
{
    reply->line_count = 0;
    if (parse_lines(reply))
        return true;
    reply->line_count = 0;
    return false;
}

static size_t receive(char *bytes, size_t size, size_t count, void *target)
{
    struct qw_reply *reply = target;
    if (size * count > QW_MOST_REPLY_BYTES - reply->length)
        return 0;
    memcpy(reply->text + reply->length, bytes, size * count);
    reply->length += size * count;
    return size * count;
}

static CURLcode post(const char *socket, long deadline_ms, const struct qw_request *request, struct qw_reply *reply)
{
    long status = 0;
    double seconds = 0;
    struct curl_slist no_expect = {"Expect:", NULL}, headers = {"Content-Type: text/plain", &no_expect};
    CURL *curl = curl_easy_init();
    /* Without the socket, libcurl would call localhost:80. */
    CURLcode code = curl ? curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, socket) : CURLE_FAILED_INIT;
    if (code == CURLE_OK) {
        curl_easy_setopt(curl, CURLOPT_URL, "http://localhost/api/v1/predict");
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
        curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
        curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, deadline_ms);
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, &headers);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->text);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)request->length);
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply);
        code = curl_easy_perform(curl);
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
        curl_easy_getinfo(curl, CURLINFO_TOTAL_TIME, &seconds);
    }
    reply->is_refusal = status != 200;
    reply->taken_ms = (long)(seconds * 1000);
    curl_easy_cleanup(curl);
    return code;
}

const char *qw_ask(const char *socket, long deadline_ms, const struct qw_request *request, struct qw_reply *reply)
{
    reply->length = 0;
    if (request->overflowed)
        return "the job's options are too long";
    /* To libcurl, a deadline of 0 is none. */
    CURLcode code = deadline_ms > 0 ? post(socket, deadline_ms, request, reply) : CURLE_OPERATION_TIMEDOUT;
    if (code == CURLE_OPERATION_TIMEDOUT)
        return "the daemon did not answer in time";
    if (code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST)
        return "the daemon cannot be reached";
    if (code != CURLE_OK || !qw_parse(reply))
        return "the daemon's answer cannot be understood";
    return NULL;
}
