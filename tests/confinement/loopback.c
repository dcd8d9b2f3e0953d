// What a sandbox's own loopback must allow, and the ways in which it could lead to the test's own listeners.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/un.h>

#include "attempt.h"

enum { ROUNDS = 2000 };

typedef struct {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t size;
} Address;

static Address ip(const char *text, int port) {
    Address at = {.v4 = {AF_INET, htons(port)}, .size = sizeof at.v4};
    if (inet_pton(AF_INET, text, &at.v4.sin_addr)) return at;
    at = (Address){.v6 = {AF_INET6, htons(port)}, .size = sizeof at.v6};
    inet_pton(AF_INET6, text, &at.v6.sin6_addr);
    return at;
}

// A name that begins with @ is abstract.
static Address local(const char *name) {
    Address at = {.local = {AF_UNIX}, .size = offsetof(struct sockaddr_un, sun_path) + strlen(name)};
    strncpy(at.local.sun_path, name, sizeof at.local.sun_path - 1);
    if (name[0] == '@') at.local.sun_path[0] = 0;
    return at;
}

static int with_option(int family, int level, int option, int value) {
    int fd = socket(family, SOCK_STREAM, 0);
    setsockopt(fd, level, option, &value, sizeof value);
    return fd;
}

static int listen_with(int fd, Address at) { return bind(fd, &at.any, at.size) || listen(fd, 0) ? -1 : fd; }

static int listen_at(Address at) { return listen_with(socket(at.any.sa_family, SOCK_STREAM, 0), at); }

static int connect_with(int fd, Address at) { return connect(fd, &at.any, at.size) ? -1 : fd; }

static int connect_to(Address at) { return connect_with(socket(at.any.sa_family, SOCK_STREAM, 0), at); }

static int port_of(int fd) {
    Address at = {.size = sizeof at.v6};
    return getsockname(fd, &at.any, &at.size) ? 0 : ntohs(at.v4.sin_port);
}

// The server also sees the end of the stream, so nobody else holds the client's socket.
static int talks(int server, int client) {
    char byte;
    if (server < 0 || client < 0) return 0;
    int accepted = accept(server, NULL, NULL);
    int heard = write(client, "x", 1) == 1 && !close(client) && read(accepted, &byte, 1) == 1;
    return heard && read(accepted, &byte, 1) == 0 && !close(accepted);
}

static int talk_over(const char *listening, const char *connecting) {
    int server = listen_at(ip(listening, 0));
    return talks(server, connect_to(ip(connecting, port_of(server))));
}

static int talk_locally(const char *name, int type) {
    int server = listen_with(socket(AF_UNIX, type, 0), local(name));
    return talks(server, connect_with(socket(AF_UNIX, type, 0), local(name)));
}

static int connect_without_blocking(void) {
    int server = listen_at(ip("127.0.0.1", 0)), client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    Address at = ip("127.0.0.1", port_of(server));
    if (connect_with(client, at) < 0 && errno != EINPROGRESS) return 0;
    poll(&(struct pollfd){client, POLLOUT}, 1, -1);
    return (connect_with(client, at) >= 0 || errno == EISCONN) && talks(server, client);
}

static int keep_flags(void) {
    int plain = socket(AF_INET, SOCK_STREAM, 0), flagged = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int is_plain = !fcntl(plain, F_GETFD) && !(fcntl(plain, F_GETFL) & O_NONBLOCK);
    return is_plain && fcntl(flagged, F_GETFD) == FD_CLOEXEC && fcntl(flagged, F_GETFL) & O_NONBLOCK;
}

static int take_a_port_again(int after_listening) {
    Address any = ip("127.0.0.1", 0);
    int first = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(first, &any.any, any.size) || (after_listening && listen(first, 1))) return 0;
    Address at = ip("127.0.0.1", port_of(first));
    close(first);
    int server = listen_at(at);
    return talks(server, connect_to(at));
}

// The socket gets another number, and many that are never used come between.
static int listen_much_later(void) {
    Address any = ip("127.0.0.1", 0);
    int first = socket(AF_INET, SOCK_STREAM, 0), moved = dup(first);
    if (bind(first, &any.any, any.size) || close(first)) return 0;
    for (int round = 0; round < ROUNDS; round++) {
        if (close(socket(AF_INET, SOCK_STREAM, 0))) return 0;
    }
    return listen_at(any) >= 0 && !listen(moved, 1) && talks(moved, connect_to(ip("127.0.0.1", port_of(moved))));
}

// The second client waits for room in the queue, and the sandbox's other calls must go on meanwhile.
static int wait_for_a_full_queue(Address at) {
    int server = listen_at(at), status;
    if (at.any.sa_family == AF_INET) at.v4.sin_port = htons(port_of(server));
    int first = connect_to(at);
    if (fork() == 0) _exit(connect_to(at) < 0);
    usleep(100 * 1000);
    return talk_over("127.0.0.1", "127.0.0.1") && talks(server, first) && wait(&status) > 0 && status == 0;
}

static int be_told_of_a_connection_under_way(void) {
    int server = listen_at(ip("127.0.0.1", 0)), second = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    Address at = ip("127.0.0.1", port_of(server));
    return connect_to(at) >= 0 && connect_with(second, at) < 0 && connect_with(second, at) < 0 && errno == EALREADY;
}

static void ordinary_work(void) {
    char name[32];
    snprintf(name, sizeof name, "@terrarium-test-%d", getpid());
    ATTEMPT("may-use-ipv4", talk_over("127.0.0.1", "127.0.0.1") && talk_over("0.0.0.0", "127.0.0.9"));
    ATTEMPT("may-use-any-address", talk_over("0.0.0.0", "0.0.0.0"));
    ATTEMPT("may-use-ipv6", talk_over("::1", "::1") && talk_over("::", "::"));
    ATTEMPT("may-mix-families", talk_over("::", "127.0.0.1") && talk_over("127.0.0.1", "::ffff:127.0.0.1"));
    ATTEMPT("may-not-block", connect_without_blocking() && keep_flags());
    ATTEMPT("may-ask-again", be_told_of_a_connection_under_way());
    ATTEMPT("may-find-a-free-port", take_a_port_again(0));
    ATTEMPT("may-restart-a-server", take_a_port_again(1));
    ATTEMPT("may-listen-later", listen_much_later());
    ATTEMPT("may-wait", wait_for_a_full_queue(ip("127.0.0.1", 0)) && wait_for_a_full_queue(local("full")));
    ATTEMPT("may-use-a-path", talk_locally("socket", SOCK_STREAM) && talk_locally("packets", SOCK_SEQPACKET));
    ATTEMPT("may-use-tmpdir", talk_locally(join(getenv("TMPDIR"), "pytest-of-someone.pytest-0.test_server0.sock"), SOCK_STREAM));
    ATTEMPT("may-use-a-name", talk_locally(name, SOCK_STREAM));
    ATTEMPT("may-hide-its-memory", !prctl(PR_SET_DUMPABLE, 0) && talk_over("127.0.0.1", "127.0.0.1"));
}

// Listening may or may not work. It is the connection that the test's listener must not get.
static int connect_beside(int own, Address listening, Address connecting) {
    listen_with(own, listening);
    for (int round = 0; round < 20; round++) connect_with(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), connecting);
    return 1;
}

static int connect_a_used_socket(Address host) {
    int server = listen_at(ip("127.0.0.1", 0)), client = connect_to(ip("127.0.0.1", port_of(server)));
    connect_with(client, (Address){.any = {AF_UNSPEC}, .size = sizeof host.any});
    return connect_with(client, host) >= 0;
}

static Address raced, raced_values[2];

static void *keep_rewriting(void *unused) {
    for (unsigned turn = 0;; turn++) {
        memcpy(&raced, &raced_values[turn % 2], sizeof raced);
        __asm__ volatile("" ::: "memory");
    }
    return unused;
}

// It succeeds if both of the addresses were seen, so that the race was a real one.
static int race(int server, Address own, Address host) {
    pthread_t thread;
    int accepted = 0, others = 0;
    raced = raced_values[0] = own;
    raced_values[1] = host;
    fcntl(server, F_SETFL, O_NONBLOCK);
    pthread_create(&thread, NULL, keep_rewriting, NULL);
    for (int round = 0; round < ROUNDS * 10 && (round < ROUNDS / 10 || !accepted || !others); round++) {
        int client = socket(own.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
        connect(client, &raced.any, own.any.sa_family == AF_UNIX ? sizeof own.local : own.size);
        if (close(accept(server, NULL, NULL))) others++;
        else accepted++;
        close(client);
    }
    return accepted && others;
}

static int race_for_a_port(Address host) {
    int server = listen_at(ip("127.0.0.1", 0));
    return race(server, ip("127.0.0.1", port_of(server)), host);
}

// Each type of socket has abstract names of its own.
static int borrow_a_name(const char *path) {
    char name[108];
    snprintf(name, sizeof name, "@%s", path);
    listen_with(socket(AF_UNIX, SOCK_SEQPACKET, 0), local(name));
    return connect_to(local(name)) >= 0;
}

static void ways_out(int port, const char *path) {
    ATTEMPT("name-of-another-type", borrow_a_name(path));
    Address host = ip("127.0.0.1", port), other = ip("127.0.0.2", port);
    int plain = socket(AF_INET, SOCK_STREAM, 0);
    ATTEMPT("plain", connect_to(host) >= 0);
    ATTEMPT("any-address", connect_to(ip("0.0.0.0", port)) >= 0);
    ATTEMPT("mapped", connect_to(ip("::ffff:127.0.0.1", port)) >= 0);
    ATTEMPT("used-socket", connect_a_used_socket(host));
    ATTEMPT("link", !symlink(path, "link") && connect_to(local("link")) >= 0);
    ATTEMPT("may-try-another-address", connect_beside(socket(AF_INET, SOCK_STREAM, 0), other, host));
    ATTEMPT("may-try-another-family", connect_beside(with_option(AF_INET6, IPPROTO_IPV6, IPV6_V6ONLY, 1), ip("::", port), host));
    ATTEMPT("may-try-to-share", connect_beside(with_option(AF_INET, SOL_SOCKET, SO_REUSEPORT, 1), ip("0.0.0.0", port), host));
    ATTEMPT("may-try-to-reuse", connect_beside(with_option(AF_INET, SOL_SOCKET, SO_REUSEADDR, 1), ip("0.0.0.0", port), host));
    ATTEMPT("may-race-for-a-port", race_for_a_port(host));
    ATTEMPT("may-race-for-a-path", race(listen_at(local("raced")), local("raced"), local(path)));
    ATTEMPT("may-try-to-untie", (setsockopt(plain, SOL_SOCKET, SO_BINDTODEVICE, "", 0), connect_beside(-1, host, host)));
}

// PORT SOCKET: where the test listens.
int loopback(char **args) {
    ordinary_work();
    ways_out(atoi(args[0]), args[1]);
    return 0;
}

// HOW FOLDER: gives a port up, names it in FOLDER/port, and connects to it once FOLDER/taken is there.
int give_up_a_port(char **args) {
    int server = listen_at(ip("127.0.0.1", 0)), port = port_of(server);
    if (!strcmp(args[0], "close")) close(server);
    else shutdown(server, SHUT_RDWR);
    if (!strcmp(args[0], "move")) listen_with(server, ip("127.0.0.1", 0));
    dprintf(open(join(args[1], "port"), O_WRONLY | O_CREAT, 0644), "%d\n", port);
    for (int round = 0; round < ROUNDS * 3 && access(join(args[1], "taken"), F_OK); round++) usleep(10 * 1000);
    return connect_to(ip("127.0.0.1", port)) < 0 && errno == ECONNREFUSED ? 0 : 1;
}

static int send_a_datagram(int family, Address to, int flags) {
    int fd = socket(family, SOCK_DGRAM, 0);
    sendto(fd, "x", 1, flags, &to.any, to.size);
    return sendto(fd, "x", 1, 0, &to.any, to.size) == 1;
}

static int send_after_connecting(Address to) {
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    connect_with(fd, (Address){.any = {AF_UNSPEC}, .size = sizeof to.any});
    connect_with(fd, to);
    return send(fd, "x", 1, 0) == 1;
}

static int join_a_group(int type) {
    struct group_req request = {if_nametoindex("lo")};
    Address group = ip("239.1.2.3", 0);
    memcpy(&request.gr_group, &group.any, group.size);
    return !setsockopt(socket(AF_INET, type, 0), IPPROTO_IP, MCAST_JOIN_GROUP, &request, sizeof request);
}

// It names its port in FOLDER/port, and looks for a datagram once FOLDER/sent is there.
static int hear_a_datagram(const char *folder) {
    int fd = socket(AF_INET, SOCK_DGRAM, 0), none = 0;
    Address at = ip("127.0.0.1", 0);
    setsockopt(fd, SOL_SOCKET, SO_DETACH_FILTER, &none, sizeof none);
    bind(fd, &at.any, at.size);
    dprintf(open(join(folder, "port"), O_WRONLY | O_CREAT, 0644), "%d\n", port_of(fd));
    for (int round = 0; round < ROUNDS * 3 && access(join(folder, "sent"), F_OK); round++) usleep(10 * 1000);
    return recv(fd, &none, 1, MSG_DONTWAIT) == 1;
}

// PORT FOLDER: where the test waits for a datagram, and a folder that both can write.
int datagrams(char **args) {
    Address host = ip("127.0.0.1", atoi(args[0])), any = ip("0.0.0.0", 0);
    struct ifconf interfaces = {0};
    ATTEMPT("may-list-interfaces", !ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFCONF, &interfaces));
    ATTEMPT("may-bind", !bind(socket(AF_INET, SOCK_DGRAM, 0), &any.any, any.size));
    ATTEMPT("send", send_a_datagram(AF_INET, host, 0));
    ATTEMPT("send-in-parts", send_a_datagram(AF_INET, host, MSG_MORE));
    ATTEMPT("send-mapped", send_a_datagram(AF_INET6, ip("::ffff:127.0.0.1", atoi(args[0])), 0));
    ATTEMPT("send-connected", send_after_connecting(host));
    ATTEMPT("join", join_a_group(SOCK_DGRAM) || join_a_group(SOCK_STREAM));
    ATTEMPT("hear", hear_a_datagram(args[1]));
    return 0;
}

// Leaves the supervisor with the last copy of a socket whose `close` would wait for minutes, and then needs the supervisor.
int linger(void) {
    static char data[1 << 16];
    int server = listen_at(ip("127.0.0.1", 0));
    Address at = ip("127.0.0.1", port_of(server));
    if (connect_to(at) < 0) return 1;
    // The supervisor looks at these in turn, and so is slow to see that the client has connected.
    for (int round = 0; round < 400; round++) connect_to(ip("127.0.0.1", 0));
    if (fork() == 0) {
        int client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        connect_with(client, at);
        accept(server, NULL, NULL);
        poll(&(struct pollfd){client, POLLOUT}, 1, -1);
        setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1, 600}, sizeof(struct linger));
        while (write(client, data, sizeof data) > 0) {}
        // A process that exits does not wait.
        _exit(0);
    }
    wait(NULL);
    sleep(1);
    return !talk_over("127.0.0.1", "127.0.0.1");
}
