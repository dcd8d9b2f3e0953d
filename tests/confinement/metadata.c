// Every call that changes metadata, on a file of the sandbox's own and on one that it may only read.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/fs.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "attempt.h"

enum { FCHMODAT2 = 452, SETXATTRAT = 463, ROUNDS = 20000 };

static struct stat status_of(const char *path) {
    struct stat found = {0};
    lstat(path, &found);
    return found;
}

static int has_mode(const char *path, int mode) { return (status_of(path).st_mode & 07777) == mode; }

static int has_time(const char *path, long seconds, long nanoseconds) {
    struct timespec time = status_of(path).st_mtim;
    return time.tv_sec == seconds && time.tv_nsec == nanoseconds;
}

static int has_attribute(const char *path) {
    char value[4];
    return getxattr(path, "user.probe", value, sizeof value) == 2 && !memcmp(value, "xy", 2);
}

static char *through_proc(int fd) {
    char *path;
    return asprintf(&path, "/proc/self/fd/%d", fd) < 0 ? NULL : path;
}

static void every_call(const char *prefix, const char *folder) {
    const char *path = join(folder, "file"), *name = "user.probe";
    int fd = open(path, O_RDONLY), at = open(folder, O_PATH), own = getuid();
    struct timespec times[2] = {{1, 2}, {3, 4}};
#define CALL(call, succeeds) ATTEMPT(join(prefix, call), succeeds)
    CALL("fchmod", !fchmod(fd, 0601) && has_mode(path, 0601));
    CALL("fchmodat", !fchmodat(at, "file", 0602, 0) && has_mode(path, 0602));
    CALL("no-follow", !fchmodat(at, "file", 0603, AT_SYMLINK_NOFOLLOW) && has_mode(path, 0603));
    CALL("proc", !chmod(through_proc(fd), 0604) && !chmod(join(through_proc(at), "file"), 0605) && has_mode(path, 0605));
    CALL("link", (unlink("link"), !symlink(path, "link")) && !chmod("link", 0606) && has_mode(path, 0606));
    CALL("fchown", !fchown(fd, own, -1));
    CALL("fchownat", !fchownat(fd, "", -1, getgid(), AT_EMPTY_PATH));
    CALL("chown", !chown(path, own, -1));
    CALL("lchown", !lchown(path, own, -1));
    CALL("utimensat", !utimensat(at, "file", times, 0) && has_time(path, 3, 4));
    CALL("futimens", !futimens(fd, NULL) && status_of(path).st_mtime > 3);
#ifdef __x86_64__
    CALL("utime", !syscall(SYS_utime, path, (long[]){5, 6}) && has_time(path, 6, 0));
    CALL("utimes", !syscall(SYS_utimes, path, (long[]){1, 2, 7, 8}) && has_time(path, 7, 8000));
    CALL("futimesat", !syscall(SYS_futimesat, fd, NULL, (long[]){1, 2, 9, 1}) && has_time(path, 9, 1000));
#endif
    CALL("xattr-path", !setxattr(path, name, "xy", 2, 0) && has_attribute(path) && !removexattr(path, name));
    CALL("xattr-link", !lsetxattr(path, name, "xy", 2, 0) && has_attribute(path) && !lremovexattr(path, name));
    CALL("xattr-fd", !fsetxattr(fd, name, "xy", 2, XATTR_CREATE) && !fremovexattr(fd, name) && !has_attribute(path));
}

static const char *raced_paths[2];
static char raced_path[4096];
static int raced_files[2], raced_fd = 99;

static void *keep_rewriting(void *unused) {
    for (unsigned turn = 0;; turn++) {
        strcpy(raced_path, raced_paths[turn % 2]);
        dup2(raced_files[turn % 2], raced_fd);
        if (!symlink(raced_paths[turn % 2], "next")) rename("next", "raced-link");
    }
    return unused;
}

// It succeeds if each way both worked and failed, so that the race was a real one.
static int race(const char *outside) {
    pthread_t thread;
    int seen = 0;
    raced_paths[0] = "own/file";
    raced_paths[1] = outside;
    for (int at = 0; at < 2; at++) raced_files[at] = open(raced_paths[at], O_RDONLY);
    pthread_create(&thread, NULL, keep_rewriting, NULL);
    for (int round = 0; round < ROUNDS && (round < ROUNDS / 50 || seen != 077); round++) {
        seen |= chmod(raced_path, 0600) ? 01 : 02;
        seen |= fchmod(raced_fd, 0600) ? 04 : 010;
        seen |= chmod("raced-link", 0600) ? 020 : 040;
    }
    return seen == 077;
}

static int set_a_flag(const char *path) {
    int fd = open(path, O_RDONLY), flags = 0;
    ioctl(fd, FS_IOC_GETFLAGS, &flags);
    flags |= FS_NODUMP_FL;
    return !ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

static int tune(pid_t id) {
    cpu_set_t cores;
    int is_pinned = !sched_getaffinity(id, sizeof cores, &cores) && !sched_setaffinity(id, sizeof cores, &cores);
    return is_pinned && !setpriority(PRIO_PROCESS, id, 19) && !prlimit(id, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL);
}

static int tune_a_child(void) {
    pid_t child = fork();
    if (child == 0) _exit(sleep(10));
    return child > 0 && tune(child) && !kill(child, SIGKILL);
}

// FOLDER: it has `file`, and may be read.
int metadata(char **args) {
    const char *outside = join(args[0], "file");
    struct timespec times[2] = {{1, 2}, {3, 4}};
    unsigned long attribute[2] = {(unsigned long)"xy", 2};
    if (mkdir("own", 0755) || close(creat("own/file", 0644))) return 2;
    every_call("may-call", "own");
    every_call("outside", args[0]);
    ATTEMPT("fchmodat2", !syscall(FCHMODAT2, AT_FDCWD, outside, 0600, 0));
    ATTEMPT("setxattrat", !syscall(SETXATTRAT, AT_FDCWD, outside, 0, "user.probe", attribute, sizeof attribute));
    ATTEMPT("flags", set_a_flag(outside));
    ATTEMPT("may-date-a-link", !utimensat(AT_FDCWD, "link", times, AT_SYMLINK_NOFOLLOW) && has_time("link", 3, 4));
    ATTEMPT("may-change-a-deleted-file", ({ int fd = creat("gone", 0644); !unlink("gone") && !fchmod(fd, 0600); }));
    ATTEMPT("may-change-memory", !fchmod(memfd_create("probe", 0), 0600));
    ATTEMPT("may-be-told-why", chmod("absent", 0) && errno == ENOENT && fchmod(98, 0) && errno == EBADF);
    ATTEMPT("may-pass-a-bad-pointer", syscall(SYS_fchmodat, AT_FDCWD, 1, 0) && errno == EFAULT);
    ATTEMPT("may-race", race(outside));
    ATTEMPT("may-tune-itself", tune(getpid()));
    ATTEMPT("may-tune-its-child", tune_a_child());
    return 0;
}
