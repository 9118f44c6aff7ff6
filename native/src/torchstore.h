// What Python and Java cannot say themselves: streaming stores, fences, and the calls of Linux and
// UCX that take structs or constants.
//
// Every argument is a pointer or a 64-bit integer, and every function returns a long. So a binding
// needs only a function's name. A result below 0 is a negated errno, or from ts_ucx_* a status of
// UCX's.
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

// A call's result, or the negated errno. It is made again if a signal interrupts it.
#define CHECKED(call)                                        \
  ({                                                         \
    long result_;                                            \
    while ((result_ = (long)(call)) == -1 && errno == EINTR) \
      ;                                                      \
    result_ == -1 ? -errno : result_;                        \
  })

// Orders all earlier stores, the streaming ones too, and all earlier loads, before what follows.
static inline void fence(void) {
#ifdef __x86_64__
  __builtin_ia32_sfence();
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
#else
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

// ---- rows.c

struct rows {
  const char *source;
  char *target;
  size_t row_bytes;  // of the target
  size_t count;
  ptrdiff_t source_stride, target_stride;
};

long ts_copy_rows(const struct rows *table, size_t count);
// From float32 to bfloat16. It rounds ties to even, as PyTorch does. A NaN loses its payload.
long ts_narrow_rows(const struct rows *table, size_t count);

// ---- compare.c

struct run {
  const char *address;
  size_t bytes;
  uint64_t words_before;  // in its box
  uint64_t box;
};

// Gives each run's share of the checksum that docs/formats.md defines.
long ts_checksum_runs(const struct run *table, size_t count, uint64_t *sums);
// Whether the ranges, of whole words, equal the copy that has them end to end.
long ts_same_bytes(const struct iovec *ranges, size_t count, const uint64_t *copy);

// ---- delta.c

// Returns the delta's size and gives the checksum of `now`, or fails if `capacity` will not do.
long ts_delta_encode(const char *now, const char *base, size_t bytes, uint8_t *delta,
                     size_t capacity, uint64_t *checksum);
// Whether the target then has that checksum. Any delta is safe, and a wrong one leaves garbage.
long ts_delta_apply(char *target, size_t bytes, const uint8_t *delta, size_t delta_bytes,
                    uint64_t checksum);

// ---- signals.c

struct bell {
  uint32_t rings, sleepers;
};

// Copies the bytes, then sets the signal, then rings the bell.
long ts_post(void *target, const void *source, size_t bytes, uint64_t *signal, uint64_t value,
             struct bell *bell);
// Returns once the bell has rung since `seen`, or after spinning and then sleeping for so long.
long ts_await(struct bell *bell, uint64_t seen, long spin_nanos, long sleep_nanos);
// A signal's value. What was stored before it was set is seen afterwards.
long ts_acquire(const uint64_t *signal);

// ---- memory.c

// A descriptor of a file in memory, whose size is sealed.
long ts_memory_file(const char *name, size_t bytes);
long ts_open_read_only(long descriptor);
long ts_close(long descriptor);
// Addresses with no memory behind them.
long ts_reserve(size_t bytes);
// Over reserved addresses. With a descriptor below 0, the memory is anonymous.
long ts_map(void *address, size_t bytes, long descriptor, long offset, long shared, long writable);
long ts_unmap(void *address, size_t bytes);
long ts_keep_from_children(void *address, size_t bytes);
// Frees a shared file's pages.
long ts_discard(void *address, size_t bytes);
// Faults the pages in as a write would. It fails before Linux 5.14.
long ts_populate(void *address, size_t bytes);
// Does what it can: before Linux 6.1 the pages come on first touch.
long ts_use_huge_pages(char *address, size_t bytes);
long ts_drop_cached_pages(const char *path);

// ---- process.c

// With no value, it removes the variable.
long ts_set_variable(const char *name, const char *value);
// With no exit handlers.
long ts_exit(long status);
// The address of an errno's text.
long ts_describe(long error);

// ---- sockets.c

enum { NO_DESCRIPTOR = -1, DESCRIPTOR_DROPPED = -2 };

// These are of Unix SOCK_SEQPACKET sockets. Connecting and each send fail after `seconds`.
long ts_listen(const char *path);
long ts_connect(const char *path, long seconds);
long ts_accept(long listener);
long ts_shut_down(long socket);
long ts_send_packet(long socket, const void *packet, size_t bytes, long descriptor);
// The packet's size. With nowhere to put it, a descriptor that comes along is closed.
long ts_receive_packet(long socket, void *packet, size_t bytes, long *descriptor);

// One call that sends or fills the ranges, on any socket. A signal gives EAGAIN.
long ts_move_ranges(long socket, struct iovec *ranges, size_t count, long sending);
// The index of the network interface that has an address, given as text.
long ts_interface_with(const char *address);

// ---- ucx.c
//
// A call that makes something returns its address. One that starts an operation returns a request,
// or 0 if it is done.

extern const long ts_ucx_in_progress, ts_ucx_canceled, ts_ucx_rejected;

typedef void (*on_message)(const void *header, size_t header_bytes, void *data, size_t bytes,
                           void *reply_endpoint);
typedef void (*on_error)(void *endpoint, long status);

// Loads the host's libucp, or else the file `spare`, if any. Returns its version, such as 113 for
// 1.13, or else writes why not.
long ts_ucx_load(char *cause, size_t capacity, const char *spare);
long ts_ucx_describe(long status);
// A context. The user's UCX_NET_DEVICES and UCX_TLS outrank the arguments.
long ts_ucx_start(const char *devices, const char *transports, long has_rdma);
long ts_ucx_reaches_gpus(void *context);
long ts_ucx_register(void *context, void *address, size_t bytes, long on_gpu);
long ts_ucx_unregister(void *context, void *memory);
// This and ts_ucx_worker_address return the size of what they wrote.
long ts_ucx_pack_key(void *context, void *memory, void *key, size_t capacity);
long ts_ucx_new_worker(void *context);
long ts_ucx_worker_address(void *worker, void *address, size_t capacity);
// It becomes readable when an armed worker has something to do.
long ts_ucx_descriptor(void *worker);
long ts_ucx_arm(void *worker);
long ts_ucx_progress(void *worker);
long ts_ucx_handle_messages(void *worker, on_message handler);
// Returns at once.
long ts_ucx_connect(void *worker, const void *address, on_error handler);
// Asks nothing of the peer. Its requests complete as the worker goes on.
long ts_ucx_disconnect(void *endpoint);
long ts_ucx_unpack_key(void *endpoint, const void *packed);
long ts_ucx_destroy_key(void *key);
// A get or a put. `memory` is the registration of the local side, if there is one.
long ts_ucx_move(void *endpoint, long puts, void *address, size_t bytes, uint64_t there, void *key,
                 long on_gpu, void *memory);
long ts_ucx_flush(void *endpoint);
// An eager active message.
long ts_ucx_send(void *endpoint, const void *header, size_t header_bytes, const void *data,
                 size_t bytes, long wants_reply);
// The status of what a call started. Once that is final, the request is gone.
long ts_ucx_outcome(long request);
long ts_ucx_forget(void *request);
