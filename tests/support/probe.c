// What the tests need and a shell cannot do. The first argument chooses; all of it is bounded.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LANDLOCK_FIRST = 444, LANDLOCK_LAST = 446, LINGER_SECONDS = 60 };

int attempts(char **args);
int loopback(char **args);
int give_up_a_port(char **args);
int datagrams(char **args);
int linger(void);
int metadata(char **args);

static int must(long result, const char *what) {
    if (result < 0) {
        perror(what);
        exit(1);
    }
    return result;
}

static void print_abi(void) {
    long abi = syscall(LANDLOCK_FIRST, NULL, 0, 1);
    printf("%ld\n", abi < 0 ? 0 : abi);
}

static void try_namespaces(void) {
    char map[32];
    int length = snprintf(map, sizeof map, "%d %d 1", getuid(), getuid());
    must(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWPID), "unshare");
    must(write(must(open("/proc/self/uid_map", O_WRONLY), "uid_map"), map, length), "uid_map");
    must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "mount");
}

static int install_filter(struct sock_filter *rules, size_t count, int flags) {
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
    return must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){count, rules}), "seccomp");
}

static void exec_without_landlock(char **argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, LANDLOCK_FIRST, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, LANDLOCK_LAST, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    install_filter(rules, sizeof rules / sizeof *rules, 0);
    must(execvp(argv[0], argv), argv[0]);
}

// Of the calls that Docker's default profile refuses, these are the ones that a sandbox could have a use for.
static void exec_as_in_docker(char **argv) {
    int refused[] = {SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_mount_setattr,
                     SYS_pidfd_getfd, SYS_kcmp, SYS_process_madvise, SYS_process_vm_readv, SYS_process_vm_writev,
                     SYS_ptrace, SYS_bpf, SYS_keyctl, SYS_open_by_handle_at, SYS_io_uring_setup};
    for (size_t at = 0; at < sizeof refused / sizeof *refused; at++) {
        struct sock_filter rules[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, refused[at], 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        install_filter(rules, sizeof rules / sizeof *rules, 0);
    }
    must(execvp(argv[0], argv), argv[0]);
}

// The kernel allows one listener for a process, and this takes it.
static void exec_with_a_listener(char **argv) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    must(fcntl(install_filter(&allow, 1, SECCOMP_FILTER_FLAG_NEW_LISTENER), F_SETFD, 0), "fcntl");
    must(execvp(argv[0], argv), argv[0]);
}

// Returns once the program runs in a session of its own.
static void detach(char **argv) {
    int started[2];
    char byte;
    must(pipe2(started, O_CLOEXEC), "pipe");
    if (must(fork(), "fork") == 0) {
        must(setsid(), "setsid");
        must(execvp(argv[0], argv), argv[0]);
    }
    close(started[1]);
    must(read(started[0], &byte, 1), "read");
}

// Runs a program, and prints the most KiB that it, or any one process below it, had in memory.
static int print_peak(char **argv) {
    int status;
    struct rusage usage;
    if (must(fork(), "fork") == 0) must(execvp(argv[0], argv), argv[0]);
    must(wait3(&status, 0, &usage), "wait");
    fprintf(stderr, "\n%ld\n", usage.ru_maxrss);
    return status != 0;
}

// A process to aim at. It prints the id of a System V segment, which goes when the process does.
static void be_a_target(void) {
    int id = must(shmget(IPC_PRIVATE, 4096, 0600), "shmget");
    shmat(id, NULL, 0);
    must(shmctl(id, IPC_RMID, NULL), "shmctl");
    printf("%d\n", id);
    fflush(stdout);
    sleep(300);
}

static char *map(size_t mebibytes, int access, int flags) {
    char *memory = mmap(NULL, mebibytes << 20, access, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    must(memory == MAP_FAILED ? -1 : 0, "mmap");
    return memory;
}

static void touch(int mebibytes, int flags) {
    while (mebibytes--) memset(map(1, PROT_READ | PROT_WRITE, flags), 1, 1 << 20);
    sleep(LINGER_SECONDS);
}

static void read_mapped(const char *path) {
    int fd = must(open(path, O_RDONLY), path);
    off_t size = lseek(fd, 0, SEEK_END);
    volatile char *content = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    for (off_t at = 0; at < size; at += 4096) content[at];
}

// Only the first process forks.
static void spawn(int count) {
    while (count-- && fork() != 0) {}
    sleep(LINGER_SECONDS);
}

static void serve_on_loopback(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int server = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must(bind(server, (struct sockaddr *)&address, size), "bind 127.0.0.1");
    must(listen(server, 1), "listen");
    must(getsockname(server, (struct sockaddr *)&address, &size), "getsockname");
    int client = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must(connect(client, (struct sockaddr *)&address, size), "connect 127.0.0.1");
}

static void open_a_pty(void) {
    int master = must(posix_openpt(O_RDWR | O_NOCTTY), "/dev/ptmx");
    must(unlockpt(master), "/dev/ptmx");
    const char *name = ptsname(master);
    must(name ? open(name, O_RDWR | O_NOCTTY) : -1, "/dev/pts");
}

static void share_memory(const char *suffix) {
    char path[128];
    snprintf(path, sizeof path, "/dev/shm/terrarium-test-%s", suffix);
    must(open(path, O_RDWR | O_CREAT | O_EXCL, 0600), path);
    must(unlink(path), path);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "abi")) print_abi();
    else if (!strcmp(mode, "unshare")) try_namespaces();
    else if (!strcmp(mode, "without-landlock")) exec_without_landlock(argv + 2);
    else if (!strcmp(mode, "as-in-docker")) exec_as_in_docker(argv + 2);
    else if (!strcmp(mode, "with-a-listener")) exec_with_a_listener(argv + 2);
    else if (!strcmp(mode, "detach")) detach(argv + 2);
    else if (!strcmp(mode, "peak")) return print_peak(argv + 2);
    else if (!strcmp(mode, "target")) be_a_target();
    else if (!strcmp(mode, "reserve")) map(atoi(argv[2]), PROT_NONE, MAP_PRIVATE);
    else if (!strcmp(mode, "touch")) touch(atoi(argv[2]), MAP_PRIVATE);
    else if (!strcmp(mode, "touch-shared")) touch(atoi(argv[2]), MAP_SHARED);
    else if (!strcmp(mode, "read-mapped")) read_mapped(argv[2]);
    else if (!strcmp(mode, "reserve-disk")) must(fallocate(creat("large", 0600), 0, 0, atol(argv[2]) << 20), "fallocate");
    else if (!strcmp(mode, "spawn")) spawn(atoi(argv[2]));
    else if (!strcmp(mode, "loopback")) serve_on_loopback();
    else if (!strcmp(mode, "pty")) open_a_pty();
    else if (!strcmp(mode, "shm")) share_memory(argv[2]);
    else if (!strcmp(mode, "attempts")) return attempts(argv + 2);
    else if (!strcmp(mode, "sockets")) return loopback(argv + 2);
    else if (!strcmp(mode, "give-up-a-port")) return give_up_a_port(argv + 2);
    else if (!strcmp(mode, "datagrams")) return datagrams(argv + 2);
    else if (!strcmp(mode, "linger")) return linger();
    else if (!strcmp(mode, "metadata")) return metadata(argv + 2);
    else if (!strcmp(mode, "udp")) must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
    else return 2;
    return 0;
}
