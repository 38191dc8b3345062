/* Preloaded, this makes each hard link and then reports the error LINK_ERRNO, as NFS does when a reply is lost. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    if (syscall(SYS_linkat, from_folder, from, to_folder, to, flags) == 0)
        errno = atoi(getenv("LINK_ERRNO"));
    return -1;
}

int link(const char *from, const char *to) { return linkat(AT_FDCWD, from, AT_FDCWD, to, 0); }
