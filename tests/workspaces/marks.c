// Leaves marks that coreutils cannot. Usage: marks map|set|list PATH...
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/xattr.h>

int main(int count, char **words) {
    for (int at = 2; at < count; at++) {
        const char *path = words[at];
        char value;
        if (!strcmp(words[1], "map")) {
            char *bytes = mmap(0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
            if (bytes == MAP_FAILED) return perror(path), 1;
            // After a read, some file systems take no fault for the write, and so set no time.
            value = *(volatile char *)bytes;
            *bytes = value + 1;
        } else if (!strcmp(words[1], "set")) {
            if (setxattr(path, "user.mark", "y", 1, 0)) return perror(path), 1;
        } else if (lgetxattr(path, "user.mark", &value, 1) > 0) {
            printf("%s is marked\n", path);
        }
    }
    return 0;
}
