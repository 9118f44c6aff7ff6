// Files in memory, and mappings at chosen addresses.
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
// After the C library's, which lacks the newer advice.
#include <asm/mman.h>

#include "torchstore.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

long ts_memory_file(const char *name, size_t bytes) {
  long file = CHECKED(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (file < 0) return file;
  // The mode keeps whoever has a read-only descriptor from opening it anew to write, through /proc.
  long failure = CHECKED(ftruncate(file, bytes))
                     ?: CHECKED(fcntl(file, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW))
                     ?: CHECKED(fchmod(file, S_IRUSR));
  if (failure) close(file);
  return failure ?: file;
}

long ts_open_read_only(long descriptor) {
  char path[40];
  snprintf(path, sizeof path, "/proc/self/fd/%ld", descriptor);
  return CHECKED(open(path, O_RDONLY | O_CLOEXEC));
}

// Linux has closed it even if a signal interrupts the call.
long ts_close(long descriptor) { return close(descriptor) && errno != EINTR ? -errno : 0; }

long ts_reserve(size_t bytes) {
  return CHECKED(mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

long ts_map(void *address, size_t bytes, long descriptor, long offset, long shared, long writable) {
  int flags = (shared ? MAP_SHARED : MAP_PRIVATE) | (descriptor < 0 ? MAP_ANONYMOUS : 0);
  int protection = PROT_READ | (writable ? PROT_WRITE : 0);
  return CHECKED(
      mmap(address, bytes, protection, flags | MAP_FIXED | MAP_NORESERVE, descriptor, offset));
}

long ts_unmap(void *address, size_t bytes) { return CHECKED(munmap(address, bytes)); }

long ts_keep_from_children(void *address, size_t bytes) {
  return CHECKED(madvise(address, bytes, MADV_DONTFORK));
}

long ts_discard(void *address, size_t bytes) {
  return CHECKED(madvise(address, bytes, MADV_REMOVE));
}

long ts_populate(void *address, size_t bytes) {
  return CHECKED(madvise(address, bytes, MADV_POPULATE_WRITE));
}

// MADV_COLLAPSE works even where shared memory has transparent huge pages turned off, but only
// where a page is present. Where it fails, a page would be charged to the first client to touch it.
long ts_use_huge_pages(char *address, size_t bytes) {
  for (size_t at = 0; at + HUGE_PAGE_BYTES <= bytes; at += HUGE_PAGE_BYTES) {
    ts_populate(address + at, 1);
    CHECKED(madvise(address + at, HUGE_PAGE_BYTES, MADV_COLLAPSE));
  }
  ts_populate(address, bytes);
  return 0;
}

long ts_drop_cached_pages(const char *path) {
  long file = CHECKED(open(path, O_RDONLY | O_CLOEXEC));
  if (file < 0) return file;
  long error = posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  close(file);
  return -error;
}
