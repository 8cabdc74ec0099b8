// Preloaded into the daemon, this makes the disk under DISK_ROOT fail in two ways.
//
// While the file DISK_FULL exists, a write that would lengthen a file gets half way, and then ENOSPC.
// If DISK_SYNCED is set, each sync copies the file, or the folder's entries, to DISK_SYNCED/INODE.
// Those copies are all that a power cut is sure to leave.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool on_disk(int fd, char *path) {
  char link[64];
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  ssize_t size = readlink(link, path, PATH_MAX - 1);
  path[size < 0 ? 0 : size] = 0;
  const char *root = getenv("DISK_ROOT");
  return strncmp(path, root, strlen(root)) == 0;
}

static bool lacks_room(int fd, off_t offset, size_t size) {
  char path[PATH_MAX];
  struct stat status;
  return access(getenv("DISK_FULL"), F_OK) == 0 && on_disk(fd, path) && fstat(fd, &status) == 0 &&
         offset + (off_t)size > status.st_size;
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset) {
  if (!lacks_room(fd, offset, size)) return syscall(SYS_pwrite64, fd, data, size, offset);
  syscall(SYS_pwrite64, fd, data, size / 2, offset);
  errno = ENOSPC;
  return -1;
}

ssize_t write(int fd, const void *data, size_t size) {
  off_t offset = lseek(fd, 0, SEEK_CUR);
  if (offset < 0 || !lacks_room(fd, offset, size)) return syscall(SYS_write, fd, data, size);
  return pwrite64(fd, data, size, offset);
}

// A second link keeps the inode's number from going to another file.
static void pin(const char *synced, int folder, const char *name, ino_t inode) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%lu.pin", synced, (unsigned long)inode);
  linkat(folder, name, AT_FDCWD, path, 0);
}

static void copy_entries(const char *synced, const char *path, int copy) {
  DIR *folder = opendir(path);
  for (struct dirent *entry; (entry = readdir(folder));) {
    struct stat status;
    if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
        fstatat(dirfd(folder), entry->d_name, &status, 0))
      continue;
    pin(synced, dirfd(folder), entry->d_name, status.st_ino);
    char kind = S_ISDIR(status.st_mode) ? 'd' : 'f';
    dprintf(copy, "%c %lu %s\n", kind, (unsigned long)status.st_ino, entry->d_name);
  }
  closedir(folder);
}

static void copy_content(int fd, const char *path, int copy) {
  // Closing a second descriptor would release SQLite's locks, so one is opened only if it must be.
  int source = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY ? open(path, O_RDONLY) : fd;
  off_t offset = 0;
  while (sendfile(copy, source, &offset, 1 << 30) > 0) {
  }
  if (source != fd) close(source);
}

int fsync(int fd) {
  char path[PATH_MAX], name[PATH_MAX], draft[PATH_MAX];
  const char *synced = getenv("DISK_SYNCED");
  struct stat status;
  if (!synced || !on_disk(fd, path) || fstat(fd, &status)) return syscall(SYS_fsync, fd);
  snprintf(name, sizeof name, "%s/%lu", synced, (unsigned long)status.st_ino);
  snprintf(draft, sizeof draft, "%s/draft-%ld", synced, (long)syscall(SYS_gettid));
  int copy = open(draft, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (S_ISDIR(status.st_mode)) {
    copy_entries(synced, path, copy);
  } else {
    pin(synced, AT_FDCWD, path, status.st_ino);
    copy_content(fd, path, copy);
  }
  close(copy);
  return rename(draft, name);
}

int fdatasync(int fd) { return fsync(fd); }
