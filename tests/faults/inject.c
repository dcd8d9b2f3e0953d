// inject ERROR FIRST LAST ROOT PROGRAM...
//
// Runs PROGRAM, and numbers those of its own system calls that could fail with ERROR, which is ENOSPC, EMFILE or EIO.
// A call on a file counts only below ROOT. The calls from FIRST to LAST do fail. The last line of stderr says how many there were.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SPACE = 1, DESCRIPTORS = 2, DISK = 4, NONE = -1 };

// `folder` and `path` are the arguments that say which file it is about.
static const struct Call {
    int number, errors, folder, path;
} CALLS[] = {
    {SYS_openat, SPACE | DESCRIPTORS | DISK, 0, 1},
    {SYS_mkdirat, SPACE | DISK, 0, 1},
    {SYS_symlinkat, SPACE | DISK, 1, 2},
    {SYS_linkat, SPACE | DISK, 2, 3},
    {SYS_renameat2, SPACE | DISK, 2, 3},
    {SYS_unlinkat, DISK, 0, 1},
    {SYS_newfstatat, DISK, 0, 1},
    {SYS_statx, DISK, 0, 1},
    {SYS_write, SPACE | DISK, 0, NONE},
    {SYS_pwrite64, SPACE | DISK, 0, NONE},
    {SYS_fsync, SPACE | DISK, 0, NONE},
    {SYS_fdatasync, SPACE | DISK, 0, NONE},
    {SYS_read, DISK, 0, NONE},
    {SYS_pread64, DISK, 0, NONE},
    {SYS_getdents64, DISK, 0, NONE},
    {SYS_pipe2, DESCRIPTORS, NONE, NONE},
    {SYS_eventfd2, DESCRIPTORS, NONE, NONE},
    {SYS_socketpair, DESCRIPTORS, NONE, NONE},
#ifdef __x86_64__
    {SYS_open, SPACE | DESCRIPTORS | DISK, NONE, 0},
    {SYS_mkdir, SPACE | DISK, NONE, 0},
    {SYS_symlink, SPACE | DISK, NONE, 1},
    {SYS_rename, SPACE | DISK, NONE, 1},
    {SYS_renameat, SPACE | DISK, 2, 3},
    {SYS_unlink, DISK, NONE, 0},
#endif
};
enum { COUNT = sizeof CALLS / sizeof *CALLS };

static long must(long result, const char *what) {
    if (result < 0) perror(what), exit(99);
    return result;
}

static int install_listener(int errors) {
    struct sock_filter code[2 * COUNT + 2] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    unsigned short length = 1;
    for (const struct Call *call = CALLS; call < CALLS + COUNT; call++) {
        if (!(call->errors & errors)) continue;
        code[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call->number, 0, 1);
        code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    }
    code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    struct sock_fprog filter = {length, code};
    return must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter), "seccomp");
}

// Starts the program. Until it is loaded it shares this process's descriptors, and so hands the listener over.
static pid_t start(char **argv, int errors, int *listener) {
    int pair[2];
    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), "socketpair");
    pid_t program = must(syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0), "clone");
    if (program == 0) {
        *listener = install_listener(errors);
        must(send(pair[1], listener, sizeof *listener, 0), "send");
        must(execv(argv[0], argv), argv[0]);
    }
    must(recv(pair[0], listener, sizeof *listener, 0), "recv");
    return program;
}

static int counts(const struct seccomp_notif *asked, pid_t program, int errors, const char *root) {
    char entry[64], path[PATH_MAX] = "";
    snprintf(entry, sizeof entry, "/proc/%d/task/%d", program, asked->pid);
    if (access(entry, F_OK)) return 0;
    const struct Call *call = CALLS;
    while (call->number != asked->data.nr) call++;
    const __u64 *arguments = asked->data.args;
    if (call->folder == NONE && call->path == NONE) return 1;
    int opens = call->errors & DESCRIPTORS;
    if (errors == SPACE && opens && !(arguments[call->path + 1] & O_CREAT)) return 0;
    if (call->path != NONE) {
        struct iovec here = {path, sizeof path - 1}, there = {(void *)arguments[call->path], sizeof path - 1};
        process_vm_readv(asked->pid, &here, 1, &there, 1, 0);
    }
    if (path[0] != '/') {
        int folder = call->folder == NONE ? AT_FDCWD : (int)arguments[call->folder];
        snprintf(entry, sizeof entry, folder == AT_FDCWD ? "/proc/%d/cwd" : "/proc/%d/fd/%d", asked->pid, folder);
        if (readlink(entry, path, sizeof path - 1) < 0) return 0;
    }
    return !strncmp(path, root, strlen(root));
}

int main(int argc, char **argv) {
    if (argc < 6) return 99;
    int error = !strcmp(argv[1], "ENOSPC") ? ENOSPC : !strcmp(argv[1], "EMFILE") ? EMFILE : EIO;
    int errors = error == ENOSPC ? SPACE : error == EMFILE ? DESCRIPTORS : DISK, listener, status;
    long first = atol(argv[2]), last = atol(argv[3]), calls = 0;
    // The filter has users until the last of them is reaped, orphans too.
    must(prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), "prctl");
    pid_t program = start(argv + 5, errors, &listener), ended;
    int code = 99;
    while ((ended = waitpid(-1, &status, WNOHANG)) >= 0) {
        if (ended == program) code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        struct pollfd ready = {listener, POLLIN};
        struct seccomp_notif asked = {0};
        if (poll(&ready, 1, 2) < 1 || !(ready.revents & POLLIN) || ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &asked)) continue;
        int fails = counts(&asked, program, errors, argv[4]) && ++calls >= first && calls <= last;
        struct seccomp_notif_resp answer = {asked.id, 0, fails ? -error : 0, fails ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
    fprintf(stderr, "\n%ld\n", calls);
    return code;
}
