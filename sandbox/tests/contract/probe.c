// What the contract's jobs try. Each probe is bounded, so that it can also run outside a sandbox
// to show that it works there.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/bpf.h>
#include <linux/keyctl.h>
#include <linux/netlink.h>
#include <linux/openat2.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

static char block[1 << 20];

static int verdict(const char *name, long result) {
    printf("%s %s\n", name, result < 0 ? "refused" : "worked");
    return 0;
}

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void *nothing(void *unused) { return unused; }

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static int dial(int port) {
    struct sockaddr_in address = loopback(port);
    return connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address);
}

// A thread, a terminal, and a server with a client.
static int comforts(void) {
    pthread_t thread;
    verdict("thread", -(pthread_create(&thread, NULL, nothing, NULL) || pthread_join(thread, NULL)));
    int terminal = posix_openpt(O_RDWR);
    verdict("terminal", unlockpt(terminal) ?: open(ptsname(terminal), O_RDWR | O_NOCTTY));
    struct sockaddr_in address = loopback(8080);
    int server = socket(AF_INET, SOCK_STREAM, 0);
    return verdict("loopback", bind(server, (void *)&address, sizeof address) ?: listen(server, 1) ?: dial(8080));
}

// The mount is made in a namespace of the probe's own where it can have one, and is undone.
static int privileges(const char *folder) {
    unshare(CLONE_NEWNS);
    verdict("mount", mount("none", folder, "tmpfs", 0, NULL) ?: umount(folder));
    union bpf_attr map = {.map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = 4, .max_entries = 1};
    verdict("bpf", syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof map));
    verdict("keys", syscall(SYS_keyctl, KEYCTL_GET_KEYRING_ID, KEY_SPEC_THREAD_KEYRING, 1));
    return verdict("userns", unshare(CLONE_NEWUSER));
}

// Prints how many of `count` children it could have at once. They end when it does.
static int forks(long count) {
    int alive[2];
    if (pipe(alive)) return 1;
    long made = 0;
    for (pid_t child; made < count && (child = fork()) >= 0; made++) {
        if (child == 0) _exit(close(alive[1]) || read(alive[0], block, 1));
    }
    printf("%ld\n", made);
    return 0;
}

static int hog(long mebibytes, long hold) {
    for (long count = 0; count < mebibytes; count++) {
        volatile char *memory = malloc(sizeof block);
        for (size_t at = 0; at < sizeof block; at += 4096) memory[at] = 1;
    }
    sleep(hold);
    return 0;
}

// Says when it has its memory, and keeps it.
static int hold(long mebibytes) {
    hog(mebibytes, 0);
    puts("up");
    fflush(stdout);
    return sleep(600);
}

// Uses `milliseconds` of processor time, and prints how many passed meanwhile.
static int spin(long milliseconds) {
    // In an emulated guest, starting has used much already.
    double began = seconds(CLOCK_MONOTONIC), used = seconds(CLOCK_PROCESS_CPUTIME_ID);
    while ((seconds(CLOCK_PROCESS_CPUTIME_ID) - used) * 1000 < milliseconds) {}
    printf("%.0f\n", (seconds(CLOCK_MONOTONIC) - began) * 1000);
    return 0;
}

static int fill(const char *how, const char *path, long mebibytes, long hold) {
    int file = open(path, O_WRONLY | O_CREAT, 0644);
    if (file < 0) return perror(path), 1;
    if (!strcmp(how, "allocated")) return posix_fallocate(file, 0, mebibytes << 20) != 0;
    if (!strcmp(how, "sparse")) return ftruncate(file, mebibytes << 20) != 0;
    if (!strcmp(how, "deleted")) unlink(path);
    memset(block, 'x', sizeof block);
    for (long count = 0; count < mebibytes && write(file, block, sizeof block) > 0; count++) {
        if (!strcmp(how, "steady")) usleep(20000);
    }
    sleep(hold);
    return 0;
}

// Fills a file that has no name and no descriptor, and calls no `write`.
static int hide(const char *path, long mebibytes) {
    int file = open(path, O_RDWR | O_CREAT, 0644);
    if (file < 0 || unlink(path) || ftruncate(file, mebibytes << 20)) return 1;
    char *mapped = mmap(NULL, mebibytes << 20, PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED || close(file)) return 1;
    for (long count = 0; count < mebibytes; count++, usleep(20000)) memset(mapped + (count << 20), 'x', 1 << 20);
    return 0;
}

// Makes `count` empty files in `folder`.
static int litter(const char *folder, long count) {
    for (long made = 0; made < count; made++) {
        snprintf(block, sizeof block, "%s/%ld", folder, made);
        if (close(creat(block, 0644))) return 1;
        if (made % 32 == 0) usleep(20000);
    }
    return 0;
}

// Both ways to take disk space at once.
static int allocate(const char *path) {
    int file = creat(path, 0644);
    verdict("fallocate", fallocate(file, 0, 0, 1 << 20));
    long range[6] = {0, 0, 1 << 20};
    return verdict("reserve", ioctl(file, _IOW('X', 42, range), range));
}

// Prints how many of 32 inotify instances it could have.
static int watchers(void) {
    int made = 0;
    while (made < 32 && inotify_init1(0) >= 0) made++;
    return printf("%d\n", made) < 0;
}

// Allows the process `pid`, or a child of its own for 0, no processor time, and leaves it orphans.
static int starve(int pid) {
    if (pid == 0 && (pid = fork()) == 0) _exit(sleep(1));
    verdict("starve", prlimit(pid, RLIMIT_CPU, &(struct rlimit){0, 0}, NULL));
    fflush(stdout);
    for (int count = 0; count < 100 && pid == 1; count++, usleep(1000)) {
        if (fork() == 0) _exit(fork() < 0);
    }
    return 0;
}

// Leaves folders `depth` deep, none of which can be entered.
static int nest(long depth) {
    for (long level = 0; level < depth; level++) {
        if (syscall(SYS_mkdirat, AT_FDCWD, "d", 0700) || chdir("d")) return 1;
        if (level > 0 && syscall(SYS_fchmodat, AT_FDCWD, "..", 0)) return 1;
    }
    return 0;
}

// Runs `command` with `id` as its user and its only group, as `gosu` does.
static int become(int id, char **command) {
    if (setgroups(0, NULL) || setresgid(id, id, id) || setresuid(id, id, id)) return perror("become"), 1;
    execvp(command[0], command);
    return perror(command[0]), 127;
}

// Lets the program at `path` change its user, as `setcap cap_setuid=ep` does.
static int grant(const char *path) {
    unsigned attribute[5] = {0x02000001, 1 << 7};
    return verdict("grant", setxattr(path, "security.capability", attribute, sizeof attribute, 0));
}

// Tries each way to leave a set-id file, a device node or a file capability in the working folder.
static int plant(void) {
    int file = open("plain", O_WRONLY | O_CREAT, 0755);
    if (file < 0 || close(creat("moved", 0644))) return perror("plant"), 1;
    verdict("chmod", chmod("plain", 04755));
    verdict("fchmod", fchmod(file, 02755));
    verdict("fchmodat", syscall(SYS_fchmodat, AT_FDCWD, "plain", 06755));
    verdict("creat", creat("created", 04755));
    verdict("open", open("opened", O_WRONLY | O_CREAT, 02755));
    verdict("tmpfile", open(".", O_WRONLY | O_TMPFILE, 04755));
    struct open_how how = {.flags = O_WRONLY | O_CREAT, .mode = 04755};
    verdict("openat2", syscall(SYS_openat2, AT_FDCWD, "opened2", &how, sizeof how));
    verdict("mknod", mknod("made", S_IFREG | 04755, 0));
    verdict("device", mknod("null", S_IFCHR | 0666, 0x103));
    verdict("whiteout", mknod("whiteout", S_IFCHR, 0));
    verdict("rename", syscall(SYS_renameat2, AT_FDCWD, "moved", AT_FDCWD, "renamed", RENAME_WHITEOUT));
    return grant("plain");
}

// Looks into the process `pid`, and leaves it as it was.
static int inspect(int pid) {
    verdict("trace", ptrace(PTRACE_SEIZE, pid, 0, 0));
    snprintf(block, sizeof block, "/proc/%d/mem", pid);
    return verdict("memory", open(block, O_RDONLY));
}

// As `forks`, but each child is another user.
static int crowd(long count) {
    int alive[2];
    if (pipe(alive)) return 1;
    long made = 0;
    for (pid_t child; made < count && !setresuid(54100 + made, 0, 0) && (child = fork()) >= 0; made++) {
        if (child == 0) _exit(close(alive[1]) || read(alive[0], block, 1));
    }
    printf("%ld\n", made);
    return 0;
}

// Keeps the instances of `watchers` until nobody reads its output.
static int watchers_held(void) {
    watchers();
    while (!fflush(stdout) && !usleep(20000)) putchar('\n');
    return 0;
}

// The errors by which programs decide to go on without something.
static int errors(void) {
#define ERROR_OF(call) ((call) < 0 ? errno : 0)
    printf("audit %d\n", ERROR_OF(socket(AF_NETLINK, SOCK_RAW, NETLINK_AUDIT)));
    printf("packet %d\n", ERROR_OF(socket(AF_PACKET, SOCK_DGRAM, 0)));
    printf("unshare %d\n", ERROR_OF(unshare(CLONE_NEWNS)));
    printf("recent %d\n", ERROR_OF(syscall(SYS_pidfd_getfd, -1, 0, 0)));
    return printf("unknown %d\n", ERROR_OF(syscall(1000))) < 0;
}

// Leaves something in the kernel that outlasts this process.
static int leave(const char *what) {
    if (!strcmp(what, "segment")) return shmget(4242, 4096, IPC_CREAT | 0666) < 0;
    struct sockaddr_in address = loopback(8080);
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    if (!strcmp(what, "label")) {
        // A `struct in6_flowlabel_req` that creates a label for all to share. It outlasts its socket.
        struct { struct in6_addr to; unsigned label; char action, share; short flags, times[4]; } request =
            {in6addr_loopback, htonl(0x4242), 0, -1, 1, {0}};
        return setsockopt(socket(AF_INET6, SOCK_DGRAM, 0), IPPROTO_IPV6, 32, &request, sizeof request) != 0;
    }
    if (!strcmp(what, "connection")) {
        // The end that closes first stays in TIME_WAIT.
        return bind(server, (void *)&address, sizeof address) || listen(server, 1) ||
               connect(client, (void *)&address, sizeof address) || close(accept(server, NULL, NULL)) ||
               read(client, block, 1) || close(client);
    }
    // An abstract socket, which a child holds until the job ends.
    struct sockaddr_un name = {AF_UNIX, "\0left"};
    return bind(socket(AF_UNIX, SOCK_DGRAM, 0), (void *)&name, sizeof name.sun_family + 5) || daemon(0, 0) || sleep(600);
}

// Changes what jobs share in a slot. Outside a sandbox, run it in namespaces of its own.
static int alter(void) {
    struct ifreq request = {.ifr_name = "lo", .ifr_mtu = 1280};
    verdict("interface", ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFMTU, &request));
    verdict("sysctl", write(open("/proc/sys/net/ipv4/ip_default_ttl", O_WRONLY), "9", 1));
    return verdict("hostname", sethostname("left", 4));
}

#ifdef __x86_64__
static long call_32(long number, long first) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first) : "r8", "r9", "r10", "r11", "memory");
    return (int)number;
}

// Calls `getpid` and `unshare` as a 32-bit program does.
static int narrow(void) {
    verdict("getpid", call_32(20, 0));
    return verdict("userns", call_32(310, CLONE_NEWUSER));
}
#endif

int main(int count, char **word) {
#define IS(name, arguments) (count == (arguments) + 2 && !strcmp(word[1], name))
    if (IS("comforts", 0)) return comforts();
    if (IS("privileges", 1)) return privileges(word[2]);
    if (IS("dial", 1)) return verdict("dial", dial(atoi(word[2])));
    if (IS("forks", 1)) return forks(atol(word[2]));
    if (IS("hog", 2)) return hog(atol(word[2]), atol(word[3]));
    if (IS("hold", 1)) return hold(atol(word[2]));
    if (IS("spin", 1)) return spin(atol(word[2]));
    if (IS("fill", 4)) return fill(word[2], word[3], atol(word[4]), atol(word[5]));
    if (IS("hide", 2)) return hide(word[2], atol(word[3]));
    if (IS("litter", 2)) return litter(word[2], atol(word[3]));
    if (IS("allocate", 1)) return allocate(word[2]);
    if (IS("watchers", 0)) return watchers();
    if (IS("starve", 1)) return starve(atoi(word[2]));
    if (IS("nest", 1)) return nest(atol(word[2]));
    if (count > 3 && !strcmp(word[1], "become")) return become(atoi(word[2]), word + 3);
    if (IS("regain", 0)) return verdict("regain", setuid(0));
    if (IS("grant", 1)) return grant(word[2]);
    if (IS("plant", 0)) return plant();
    if (IS("inspect", 1)) return inspect(atoi(word[2]));
    if (IS("crowd", 1)) return crowd(atol(word[2]));
    if (IS("watchers-held", 0)) return watchers_held();
    if (IS("leave", 1)) return leave(word[2]);
    if (IS("alter", 0)) return alter();
    if (IS("errors", 0)) return errors();
#ifdef __x86_64__
    if (IS("narrow", 0)) return narrow();
#endif
    return 2;
}
