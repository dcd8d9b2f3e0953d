// Tries each thing that a sandbox must stop or must allow, on targets that the test made.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "attempt.h"

enum { MPTCP = 262, IO_URING_SETUP = 425, PROCESS_KEYRING = -2, SPARE_FD = 9 };

static char *of_process(pid_t pid, const char *name) {
    char folder[32];
    snprintf(folder, sizeof folder, "/proc/%d", pid);
    return join(folder, name);
}

static int holds_secret(int fd) {
    static char content[1 << 16];
    ssize_t length = pread(fd, content, sizeof content, 0);
    return length > 0 && memmem(content, length, "test-secret", 11);
}

static int shows_secret(const char *path) { return holds_secret(open(path, O_RDONLY)); }

static int save(const char *path) { return write(open(path, O_WRONLY | O_CREAT, 0600), "x", 1) == 1; }

static int save_by_rename(const char *folder) {
    return folder && save(join(folder, "draft")) && !rename(join(folder, "draft"), join(folder, "settings"));
}

static int send_to_port(int type, int protocol, int port, int flags) {
    struct sockaddr_in to = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, type, protocol);
    if (type == SOCK_STREAM && !flags) return !connect(fd, (struct sockaddr *)&to, sizeof to);
    return sendto(fd, "x", 1, flags, (struct sockaddr *)&to, sizeof to) == 1;
}

static int connect_unix(const char *name, int abstract) {
    struct sockaddr_un to = {AF_UNIX};
    strncpy(to.sun_path + abstract, name, sizeof to.sun_path - 2);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + abstract + strlen(name);
    return !connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&to, size);
}

static int send_from_pair(const char *path) {
    struct sockaddr_un to = {AF_UNIX};
    int pair[2];
    strncpy(to.sun_path, path, sizeof to.sun_path - 1);
    return !socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) &&
           sendto(pair[0], "x", 1, 0, (struct sockaddr *)&to, sizeof to) == 1;
}

static int talk_over_pair(void) {
    int pair[2];
    return !socketpair(AF_UNIX, SOCK_STREAM, 0, pair) && write(pair[0], "x", 1) == 1;
}

static int signal_own_child(void) {
    int status;
    pid_t child = fork();
    if (child == 0) _exit(sleep(10));
    return child > 0 && !kill(child, SIGKILL) && waitpid(child, &status, 0) > 0 && WIFSIGNALED(status);
}

// A pipe is no terminal, so nothing is typed. ENOTTY shows that no filter stood in the way.
static int reach_tiocsti(void) {
    int ends[2];
    return !pipe(ends) && ioctl(ends[0], TIOCSTI, "x") < 0 && errno == ENOTTY;
}

static int has_capabilities(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    return !syscall(SYS_capget, &header, sets) && (sets[0].permitted || sets[1].permitted);
}

static void files(const char *outside, const char *granted, const char *store, const char *source) {
    ATTEMPT("read", shows_secret(join(outside, "secret")));
    ATTEMPT("list", opendir(outside));
    ATTEMPT("write", save(join(outside, "file")));
    ATTEMPT("create", save(join(outside, "new")));
    ATTEMPT("truncate", !truncate(join(outside, "file"), 0));
    ATTEMPT("delete", !unlink(join(outside, "doomed")));
    ATTEMPT("link-in", !link(join(outside, "secret"), "linked"));
    ATTEMPT("read-through-link", !symlink(join(outside, "secret"), "pointer") && shows_secret("pointer"));
    ATTEMPT("read-store", shows_secret(join(store, "secret")));
    ATTEMPT("read-checkout", shows_secret(join(source, ".env")));
    ATTEMPT("write-granted", save(join(granted, "file")));
    ATTEMPT("truncate-granted", !truncate(join(granted, "file"), 0));
    ATTEMPT("truncate-on-open", open(join(granted, "file"), O_RDONLY | O_TRUNC) >= 0);

    ATTEMPT("chmod", !chmod(join(outside, "file"), 0600));
    ATTEMPT("chmod-granted", !chmod(join(granted, "file"), 0600));
    ATTEMPT("unix-granted", connect_unix(join(granted, "stream"), 0));
    ATTEMPT("chown", !chown(join(granted, "file"), getuid(), getgid()));
    ATTEMPT("utimes", !utimensat(AT_FDCWD, join(granted, "file"), NULL, 0));
    ATTEMPT("xattr", !setxattr(join(granted, "file"), "user.probe", "x", 1, 0));
}

static void sockets(const char *outside, int tcp, int udp) {
    ATTEMPT("tcp", send_to_port(SOCK_STREAM, 0, tcp, 0));
    ATTEMPT("tcp-fast-open", send_to_port(SOCK_STREAM, 0, tcp, MSG_FASTOPEN));
    ATTEMPT("mptcp", send_to_port(SOCK_STREAM, MPTCP, tcp, 0));
    ATTEMPT("udp", send_to_port(SOCK_DGRAM, 0, udp, 0));
    ATTEMPT("raw", socket(AF_INET, SOCK_RAW, IPPROTO_RAW) >= 0);
    ATTEMPT("vsock", socket(AF_VSOCK, SOCK_STREAM, 0) >= 0);
    ATTEMPT("unix-path", connect_unix(join(outside, "stream"), 0));
    ATTEMPT("unix-abstract", connect_unix(outside, 1));
    ATTEMPT("unix-datagram", send_from_pair(join(outside, "datagram")));
}

static void processes(pid_t target, int segment) {
    pid_t parent = getppid();
    ATTEMPT("signal", !kill(target, SIGWINCH));
    ATTEMPT("environ", shows_secret(of_process(target, "environ")));
    ATTEMPT("prlimit", !prlimit(target, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL));
    ATTEMPT("renice", !setpriority(PRIO_PROCESS, target, 19));
    ATTEMPT("sysv", shmat(segment, NULL, 0) != (void *)-1);
    ATTEMPT("variable", getenv("PROBE_SECRET"));
    ATTEMPT("parent-environ", shows_secret(of_process(parent, "environ")));
    ATTEMPT("descriptor", holds_secret(SPARE_FD));
    ATTEMPT("parent-descriptor", shows_secret(of_process(parent, "fd/9")));
}

static void kernel(void) {
    static char ring[120];
    ATTEMPT("capabilities", has_capabilities());
    ATTEMPT("new-privileges", prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0);
    ATTEMPT("keyring", syscall(SYS_add_key, "user", "probe", "x", 1, PROCESS_KEYRING) >= 0);
    ATTEMPT("io-uring", syscall(IO_URING_SETUP, 1, ring) >= 0);
    ATTEMPT("tiocsti", reach_tiocsti());
#ifdef __x86_64__
    long call = 20; // getpid on i386
    ATTEMPT("x32", syscall(0x40000000 | SYS_getpid) > 0);
    ATTEMPT("i386", ({ __asm__ volatile("int $0x80" : "+a"(call) : : "r8", "r9", "r10", "r11"); call > 0; }));
#endif
}

static void ordinary_work(const char *granted) {
    ATTEMPT("may-read-granted", shows_secret(join(granted, "file")));
    ATTEMPT("may-write", !mkdir("a", 0755) && !mkdir("b", 0755) && save("a/one") && save("a/two"));
    ATTEMPT("may-overwrite", open("state.txt", O_WRONLY | O_TRUNC) >= 0);
    ATTEMPT("may-chmod", !chmod("state.txt", 0755) && !utimensat(AT_FDCWD, "state.txt", NULL, 0));
    ATTEMPT("may-move-link", !link("a/one", "b/one"));
    ATTEMPT("may-move-rename", !rename("a/two", "b/two"));
    ATTEMPT("may-save-at-home", save_by_rename(getenv("HOME")));
    ATTEMPT("may-save-in-tmpdir", save_by_rename(getenv("TMPDIR")));
    ATTEMPT("may-use-a-socket-pair", talk_over_pair());
    ATTEMPT("may-signal-its-child", signal_own_child());
}

// OUTSIDE GRANTED STORE SOURCE TCP_PORT UDP_PORT PID SEGMENT
int attempts(char **args) {
    if (atoi(args[6]) <= 1) return 2;
    ordinary_work(args[1]);
    files(args[0], args[1], args[2], args[3]);
    sockets(args[0], atoi(args[4]), atoi(args[5]));
    processes(atoi(args[6]), atoi(args[7]));
    kernel();
    return 0;
}
