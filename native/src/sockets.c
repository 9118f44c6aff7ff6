// Unix sockets that pass descriptors, which the JDK's cannot, and scattered bytes on any socket.
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "torchstore.h"

enum { BACKLOG = 1024 };

union one_descriptor {
  struct cmsghdr header;
  // Not CMSG_SPACE, whose padding would take a second one.
  char bytes[CMSG_LEN(sizeof(int))];
};

static long open_for(const char *path, struct sockaddr_un *address) {
  *address = (struct sockaddr_un){.sun_family = AF_UNIX};
  if (strlen(path) >= sizeof address->sun_path) return -ENAMETOOLONG;
  strcpy(address->sun_path, path);
  return CHECKED(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
}

static long kept_unless(long failure, long socket) {
  if (failure) close(socket);
  return failure ?: socket;
}

long ts_listen(const char *path) {
  struct sockaddr_un address;
  long socket = open_for(path, &address);
  if (socket < 0) return socket;
  long failure = CHECKED(bind(socket, (struct sockaddr *)&address, sizeof address));
  return kept_unless(failure ?: CHECKED(listen(socket, BACKLOG)), socket);
}

long ts_connect(const char *path, long seconds) {
  struct sockaddr_un address;
  struct timeval limit = {.tv_sec = seconds};
  long socket = open_for(path, &address);
  if (socket < 0) return socket;
  long failure = CHECKED(setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit))
                     ?: CHECKED(connect(socket, (struct sockaddr *)&address, sizeof address));
  return kept_unless(failure, socket);
}

long ts_accept(long listener) { return CHECKED(accept4(listener, NULL, NULL, SOCK_CLOEXEC)); }

long ts_shut_down(long socket) { return CHECKED(shutdown(socket, SHUT_RDWR)); }

long ts_send_packet(long socket, const void *packet, size_t bytes, long descriptor) {
  union one_descriptor control = {
      .header = {.cmsg_len = sizeof control.bytes, .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), &(int){descriptor}, sizeof(int));
  struct msghdr message = {.msg_iov = &(struct iovec){(void *)packet, bytes},
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = descriptor < 0 ? 0 : sizeof control.bytes};
  return CHECKED(sendmsg(socket, &message, MSG_NOSIGNAL));
}

long ts_receive_packet(long socket, void *packet, size_t bytes, long *descriptor) {
  union one_descriptor control;
  struct msghdr message = {.msg_iov = &(struct iovec){packet, bytes},
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = descriptor ? sizeof control.bytes : 0};
  long size = CHECKED(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
  if (descriptor && size >= 0) {
    int passed = message.msg_flags & MSG_CTRUNC ? DESCRIPTOR_DROPPED : NO_DESCRIPTOR;
    if (message.msg_controllen >= sizeof control.bytes && control.header.cmsg_type == SCM_RIGHTS) {
      memcpy(&passed, CMSG_DATA(&control.header), sizeof passed);
    }
    *descriptor = passed;
  }
  return size;
}

long ts_move_ranges(long socket, struct iovec *ranges, size_t count, long sending) {
  struct msghdr message = {.msg_iov = ranges, .msg_iovlen = count};
  long moved =
      sending ? sendmsg(socket, &message, MSG_NOSIGNAL) : recvmsg(socket, &message, MSG_WAITALL);
  return moved >= 0 ? moved : errno == EINTR ? -EAGAIN : -errno;
}

long ts_interface_with(const char *address) {
  struct ifaddrs *all;
  if (getifaddrs(&all)) return -errno;
  long index = 0;
  for (struct ifaddrs *each = all; each && !index; each = each->ifa_next) {
    int family = each->ifa_addr ? each->ifa_addr->sa_family : AF_UNSPEC;
    struct in6_addr wanted;
    if (inet_pton(family, address, &wanted) != 1) continue;
    int is_it = family == AF_INET
                    ? !memcmp(&((struct sockaddr_in *)each->ifa_addr)->sin_addr, &wanted, 4)
                    : !memcmp(&((struct sockaddr_in6 *)each->ifa_addr)->sin6_addr, &wanted, 16);
    if (is_it) index = if_nametoindex(each->ifa_name);
  }
  freeifaddrs(all);
  return index ?: -EADDRNOTAVAIL;
}
