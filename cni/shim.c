// The native shim. It answers as the Python one, kuryr-cni, does, byte for byte.
#define _GNU_SOURCE
#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

// The daemon removes only a plugin that has these words: Kuryr's has the same file name.
__attribute__((used)) static const char ABOUT[] = "Passes a CNI call to kuryr-daemon and prints its answer.";

enum { CONFIG_LIMIT = 1 << 20, REPLY_LIMIT = 4 << 20 };
enum { ADD_PATIENCE_MS = 230000, OTHER_PATIENCE_MS = 30000 };
enum { BAD_VARIABLE = 4, IO_FAILURE = 5, BAD_CONFIGURATION = 7, TRY_AGAIN = 11, UNAVAILABLE = 50 };

// Any bytes, not terminated. `at` is NULL for text that is absent.
struct text {
    const char *at;
    size_t length;
};

// What went wrong, or NULL.
typedef const char *fault;

static const struct text ABSENT = {NULL, 0};

static struct text text_of(const char *string) { return (struct text){string, strlen(string)}; }

static struct text between(const char *start, const char *end) { return (struct text){start, (size_t)(end - start)}; }

static const char *end_of(struct text text) { return text.at + text.length; }

static bool has_at(struct text text, size_t offset, const char *word) {
    return text.length >= offset + strlen(word) && memcmp(text.at + offset, word, strlen(word)) == 0;
}

static bool is(struct text text, const char *word) { return text.length == strlen(word) && has_at(text, 0, word); }

static bool is_among(char byte, const char *set) { return byte && strchr(set, byte); }

static struct text stripped(struct text text, const char *set) {
    while (text.length && is_among(text.at[0], set))
        text = between(text.at + 1, end_of(text));
    while (text.length && is_among(end_of(text)[-1], set))
        text.length--;
    return text;
}

static bool is_made_of(struct text text, const char *set, size_t longest) {
    return text.length && text.length <= longest && !stripped(text, set).length;
}

static struct text after(struct text text, const char *word) {
    const char *found = memmem(text.at, text.length, word, strlen(word));
    return found ? between(found + strlen(word), end_of(text)) : ABSENT;
}

// The configuration

static const char *next_quote(const char *at, const char *end) {
    for (; at < end && *at != '"'; at++)
        at += *at == '\\' && at + 1 < end;
    return at;
}

// Returns the last top-level string of this name, still escaped. The daemon judges the rest.
static struct text field(struct text config, const char *name) {
    struct text found = ABSENT, previous = ABSENT;
    long depth = 0;
    for (const char *at = config.at, *end = end_of(config); at < end;) {
        const char *opening = next_quote(at, end), *closing = opening < end ? next_quote(opening + 1, end) : end;
        if (closing == end)
            break;
        struct text string = between(opening + 1, closing);
        if (depth == 1 && is(previous, name) && is(stripped(between(at, opening), " \t\r\n"), ":"))
            found = string;
        for (; at < opening; at++)
            depth += is_among(*at, "{[") - is_among(*at, "}]");
        previous = string;
        at = closing + 1;
    }
    return found;
}

static void put_utf8(FILE *out, unsigned code) {
    if (code >= 0x800)
        fprintf(out, "%c%c", 0xe0 | code >> 12, 0x80 | (code >> 6 & 0x3f));
    else if (code >= 0x80)
        fprintf(out, "%c", 0xc0 | code >> 6);
    fprintf(out, "%c", code >= 0x80 ? 0x80 | (code & 0x3f) : code);
}

// Knows the escapes that a runtime writes in a path.
static bool put_unescaped(FILE *out, struct text text) {
    for (const char *at = text.at, *end = end_of(text); at < end; at++) {
        if (*at != '\\') {
            fputc(*at, out);
        } else if (end - at > 1 && is_among(at[1], "\\\"/")) {
            fputc(*++at, out);
        } else if (end - at > 5 && at[1] == 'u' && is_made_of(between(at + 2, at + 6), "0123456789abcdefABCDEF", 4)) {
            put_utf8(out, (unsigned)strtoul((char[]){at[2], at[3], at[4], at[5], 0}, NULL, 16));
            at += 5;
        } else {
            return false;
        }
    }
    return true;
}

static fault find_socket(struct text config, struct sockaddr_un *address) {
    struct text given = field(config, "daemon_socket");
    char *path;
    size_t length;
    FILE *out = open_memstream(&path, &length);
    if (!out)
        return strerror(errno);
    bool usable = put_unescaped(out, given.at ? given : text_of("/run/kuryr/kuryr-daemon.sock"));
    usable = fclose(out) == 0 && usable && length && length < sizeof address->sun_path && strlen(path) == length;
    if (usable)
        memcpy(address->sun_path, path, length);
    free(path);
    return usable ? NULL : "daemon_socket is not a socket's path";
}

// The call

static void put_string(FILE *out, char before, struct text text) {
    fprintf(out, "%c\"", before);
    for (size_t index = 0; index < text.length; index++) {
        unsigned char byte = (unsigned char)text.at[index];
        if (byte < ' ' || byte == '"' || byte == '\\')
            fprintf(out, "\\u%04x", byte);
        else
            fputc(byte, out);
    }
    fputc('"', out);
}

static void put_body(FILE *out, struct text config) {
    char separator = '{';
    for (char **variable = environ; *variable; variable++) {
        const char *equals = strchr(*variable, '=');
        if (equals && has_at(text_of(*variable), 0, "CNI_")) {
            put_string(out, separator, between(*variable, equals));
            put_string(out, ':', text_of(equals + 1));
            separator = ',';
        }
    }
    put_string(out, separator, text_of("config_kuryr"));
    put_string(out, ':', config);
    fputc('}', out);
}

static fault await(int daemon, short event, int patience) {
    int ready = poll(&(struct pollfd){.fd = daemon, .events = event}, 1, patience);
    return ready > 0 ? NULL : ready == 0 ? "timed out" : strerror(errno);
}

static fault send_all(int daemon, struct text text, int patience) {
    while (text.length) {
        fault failure = await(daemon, POLLOUT, patience);
        if (failure)
            return failure;
        ssize_t sent = send(daemon, text.at, text.length, MSG_NOSIGNAL);
        if (sent < 0)
            return strerror(errno);
        text = between(text.at + sent, end_of(text));
    }
    return NULL;
}

static fault send_request(int daemon, const char *command, struct text config, int patience) {
    char verb[8] = "", head[80], *body;
    for (size_t index = 0; command[index]; index++)
        verb[index] = (char)tolower(command[index]);
    size_t length;
    FILE *out = open_memstream(&body, &length);
    if (!out)
        return strerror(errno);
    put_body(out, config);
    fault failure = fclose(out) ? strerror(errno) : NULL;
    snprintf(head, sizeof head, "POST /%sNetwork HTTP/1.0\r\nContent-Length: %zu\r\n\r\n", verb, length);
    if (!failure)
        failure = send_all(daemon, text_of(head), patience);
    if (!failure)
        failure = send_all(daemon, (struct text){body, length}, patience);
    free(body);
    return failure;
}

struct reply {
    bool refused;
    struct text body; // absent until all of it is there
};

static struct reply parse_reply(struct text received) {
    struct text body = after(received, "\r\n\r\n");
    if (!body.at)
        return (struct reply){false, ABSENT};
    struct text head = between(received.at, body.at - 4), length = after(head, "\r\nContent-Length: ");
    if (has_at(head, 9, "204"))
        return (struct reply){false, text_of("")};
    if (length.at)
        length = between(length.at, memchr(length.at, '\r', length.length + 1));
    if (!is_made_of(length, "0123456789", 7) || body.length < strtoul(length.at, NULL, 10))
        return (struct reply){false, ABSENT};
    return (struct reply){!has_at(head, 9, "2"), {body.at, strtoul(length.at, NULL, 10)}};
}

static fault receive_reply(int daemon, int patience, struct reply *reply) {
    static char received[REPLY_LIMIT];
    for (size_t length = 0; length < sizeof received;) {
        fault failure = await(daemon, POLLIN, patience);
        if (failure)
            return failure;
        ssize_t count = recv(daemon, received + length, sizeof received - length, 0);
        if (count <= 0)
            return count ? strerror(errno) : "it closed the connection";
        length += (size_t)count;
        *reply = parse_reply((struct text){received, length});
        if (reply->body.at)
            return NULL;
    }
    return "its answer is larger than 4 MiB";
}

static fault ask(const char *command, struct text config, struct reply *reply) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    fault failure = find_socket(config, &address);
    if (failure)
        return failure;
    int daemon = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (daemon < 0 || connect(daemon, (struct sockaddr *)&address, sizeof address))
        return strerror(errno);
    int patience = strcmp(command, "ADD") ? OTHER_PATIENCE_MS : ADD_PATIENCE_MS;
    failure = send_request(daemon, command, config, patience);
    return failure ? failure : receive_reply(daemon, patience, reply);
}

// The shim's own answers

static void begin_answer(struct text config) {
    struct text version = field(config, "cniVersion");
    if (!is_made_of(version, "0123456789.", 16))
        version = text_of("1.1.0");
    printf("{\"cniVersion\": \"%.*s\", ", (int)version.length, version.at);
}

static int fail(struct text config, int code, const char *message, const char *details) {
    begin_answer(config);
    printf("\"code\": %d, \"msg\": \"%s\", \"details\": \"%s\"}", code, message, details);
    return EXIT_FAILURE;
}

static int serve(const char *command, struct text config) {
    if (!strcmp(command, "VERSION")) {
        begin_answer(config);
        printf("\"supportedVersions\": [\"0.3.1\", \"0.4.0\", \"1.0.0\", \"1.1.0\"]}");
        return EXIT_SUCCESS;
    }
    struct reply reply = {false, ABSENT};
    fault failure = ask(command, config, &reply);
    if (!failure) {
        fwrite(reply.body.at, 1, reply.body.length, stdout);
        return reply.refused ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    // The daemon frees a port once its namespace is gone. A runtime would recreate a pod whose CHECK fails.
    if (!strcmp(command, "DEL") || !strcmp(command, "CHECK"))
        return EXIT_SUCCESS;
    int code = strcmp(command, "STATUS") ? TRY_AGAIN : UNAVAILABLE;
    return fail(config, code, "kuryr-daemon is not answering; try again", failure);
}

static bool is_command(const char *word) {
    static const char *const commands[] = {"ADD", "DEL", "CHECK", "GC", "STATUS", "VERSION"};
    for (size_t index = 0; word && index < sizeof commands / sizeof *commands; index++)
        if (!strcmp(word, commands[index]))
            return true;
    return false;
}

static int run(void) {
    static char config[CONFIG_LIMIT + 1];
    const char *command = getenv("CNI_COMMAND");
    if (!is_command(command))
        return fail(text_of(""), BAD_VARIABLE, "CNI_COMMAND must be ADD, DEL, CHECK, GC, STATUS or VERSION", "");
    size_t length = fread(config, 1, sizeof config, stdin);
    if (ferror(stdin))
        return fail(text_of(""), IO_FAILURE, "cannot read the network configuration", strerror(errno));
    if (length > CONFIG_LIMIT)
        return fail(text_of(""), BAD_CONFIGURATION, "the network configuration is larger than 1 MiB", "");
    return serve(command, (struct text){config, length});
}

int main(void) {
    int status = run();
    return fflush(stdout) || ferror(stdout) ? EXIT_FAILURE : status;
}
