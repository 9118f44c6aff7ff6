// A stand-in for libcuda, with eight GPUs that are host memory. It shows which GPU a program
// chooses, and nothing of what a real driver does or how fast.
//
// GPU memory cannot be touched from the host, nor by a GPU that was not given access. Of the kernels
// it runs only copy_table's plain copies, and passes over the others. The GPUs are MIG instances
// of one card as far as cuDeviceGetUuid goes.
//
//   CUDA_VISIBLE_DEVICES  indexes, as for the real one
//   STAND_IN_NODES        the GPUs whose device nodes this "container" has. By default, all.
//   STAND_IN_PEERS        how many neighbours have peer access among themselves. By default, 8.
//   STAND_IN_NO_IMPORT    if set, no descriptor can be imported
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OK, INVALID_VALUE, NO_DEVICE = 100, INVALID_DEVICE, INVALID_CONTEXT = 201 };
enum { ILLEGAL_ADDRESS = 700, NOT_SUPPORTED = 801 };
enum { GPUS = 8, ALL = 255, HOST = -1, PAGE = 2 << 20, MOST_RANGES = 4096 };

typedef struct {
  char *address, *bytes;  // The first is the program's, and the second this file's.
  size_t size;
  int owner, file, readers, writers;
} Range;
typedef struct { int type, device, flags; } Access;
typedef struct { int type, handle_types, location, device; } Properties;
typedef struct { int pid, file; size_t size; char rest[48]; } IpcHandle;

static int visible[GPUS], count, nodes, peers, contexts;
static Range ranges[MOST_RANGES];
static int range_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// A context is its GPU's index plus one.
static __thread long stack[16];
static __thread int depth;

#define NEEDS_CONTEXT if (!stack[depth]) return INVALID_CONTEXT
#define CURRENT ((int)stack[depth] - 1)
#define DOES_NOTHING(name) int name(void) { NEEDS_CONTEXT; return OK; }
#define MAKES_HANDLE(name) int name(long *made) { NEEDS_CONTEXT; *made = 16; return OK; }

static const char *setting(const char *name, const char *otherwise) {
  return getenv(name) ? getenv(name) : otherwise;
}

int cuInit(void) {
  static const char *every = "0,1,2,3,4,5,6,7";
  if (count) return OK;
  int present[GPUS], present_count = 0, found = 0;
  for (const char *at = setting("STAND_IN_NODES", every); *at; at++)
    if (*at != ',') nodes |= 1 << (present[present_count++] = *at - '0');
  for (const char *at = setting("CUDA_VISIBLE_DEVICES", every); *at; at++)
    if (*at != ',' && *at - '0' < present_count) visible[found++] = present[*at - '0'];
  peers = atoi(setting("STAND_IN_PEERS", "8"));
  return (count = found) ? OK : NO_DEVICE;
}

int cuGetProcAddress_v2(const char *name, void **function) {
  char later[128];
  snprintf(later, sizeof later, "%s_v2", name);
  void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(self, later) ? dlsym(self, later) : dlsym(self, name);
  return OK;
}

int cuGetErrorName(int error, const char **name) {
  *name = error == INVALID_DEVICE ? "CUDA_ERROR_INVALID_DEVICE" : NULL;
  return *name ? OK : INVALID_VALUE;
}

// Devices and contexts

static bool are_peers(int one, int other) { return one / peers == other / peers; }

int cuDeviceGetCount(int *found) { return *found = count, OK; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, ordinal < count ? OK : INVALID_DEVICE; }
int cuDeviceGetUuid(char *uuid) { return memset(uuid, 0xcc, 16), OK; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, 0x11 * visible[device], 16), OK; }
int cuDeviceGetAttribute(int *value) { return *value = 1, OK; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { return snprintf(id, size, "0000:F%d:00.0", visible[device]), OK; }
int cuDeviceCanAccessPeer(int *can, int device, int peer) { return *can = are_peers(visible[device], visible[peer]), OK; }

// Leaves a mapping of that name, by which another process can see the context.
int cuDevicePrimaryCtxRetain(long *context, int device) {
  int gpu = visible[device];
  if (!(__atomic_fetch_or(&contexts, 1 << gpu, __ATOMIC_SEQ_CST) & 1 << gpu)) {
    char name[32];
    snprintf(name, sizeof name, "stand-in-context-%d", gpu);
    mmap(NULL, 1, PROT_NONE, MAP_SHARED, memfd_create(name, MFD_CLOEXEC), 0);
  }
  return *context = gpu + 1, OK;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  return *flags = 0, *active = contexts >> visible[device] & 1, OK;
}

int cuCtxSetCurrent(long context) { return stack[depth] = context, OK; }
int cuCtxPushCurrent_v2(long context) { return stack[++depth] = context, OK; }
int cuCtxPopCurrent_v2(long *context) { return *context = stack[depth--], OK; }

// Memory

static void add(Range range) {
  pthread_mutex_lock(&lock);
  ranges[range_count++] = range;
  pthread_mutex_unlock(&lock);
}

// With no size if there is none. `takes` removes it.
static Range range_at(const char *address, bool takes) {
  Range found = {0};
  pthread_mutex_lock(&lock);
  for (int i = 0; i < range_count && !found.size; i++) {
    if (address < ranges[i].address || address >= ranges[i].address + ranges[i].size) continue;
    found = ranges[i];
    if (takes) ranges[i] = ranges[--range_count];
  }
  pthread_mutex_unlock(&lock);
  return found;
}

// An allocation is a file, whose name has its GPU.
static int new_file(int gpu, size_t size) {
  char name[32];
  snprintf(name, sizeof name, "stand-in-memory-%d", gpu);
  int file = memfd_create(name, MFD_CLOEXEC);
  return ftruncate(file, size) ? -1 : file;
}

static int owner_of(int file) {
  char link[32], target[64] = "";
  int gpu = HOST;
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  if (readlink(link, target, sizeof target - 1) > 0) sscanf(target, "/memfd:stand-in-memory-%d", &gpu);
  return gpu;
}

static void map(char *address, size_t size, int file, int access) {
  char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  add((Range){address, bytes, size, owner_of(file), dup(file), access, access});
}

int cuMemAddressReserve(char **address, size_t size) {
  return *address = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), OK;
}

int cuMemAddressFree(char *address, size_t size) { return munmap(address, size), OK; }
int cuMemGetAllocationGranularity(size_t *size) { return *size = PAGE, OK; }
int cuMemRelease(long file) { return close(file), OK; }
int cuMemExportToShareableHandle(int *descriptor, long file) { return *descriptor = dup(file), OK; }

int cuMemCreate(long *file, size_t size, const Properties *wanted) {
  if (size % PAGE || wanted->type != 1 || wanted->handle_types != 1) return INVALID_VALUE;
  return *file = new_file(visible[wanted->device], size), OK;
}

int cuMemImportFromShareableHandle(long *file, int descriptor) {
  if (getenv("STAND_IN_NO_IMPORT")) return NOT_SUPPORTED;
  if (owner_of(descriptor) == HOST) return INVALID_VALUE;
  return nodes >> owner_of(descriptor) & 1 ? (*file = dup(descriptor), OK) : INVALID_DEVICE;
}

int cuMemMap(char *address, size_t size, size_t offset, long file) {
  if (offset || (off_t)size != lseek(file, 0, SEEK_END)) return NOT_SUPPORTED;
  return map(address, size, file, 0), OK;
}

int cuMemUnmap(char *address) {
  Range range = range_at(address, true);
  return range.size ? (munmap(range.bytes, range.size), close(range.file), OK) : INVALID_VALUE;
}

int cuMemSetAccess(char *address, size_t size, const Access *access) {
  Range range = range_at(address, false);
  int gpu = visible[access->device];
  if (size != range.size) return INVALID_VALUE;
  if (!are_peers(gpu, range.owner)) return INVALID_DEVICE;
  range.readers |= 1 << gpu;
  range.writers |= (access->flags == 3) << gpu;
  range_at(address, true);
  return add(range), OK;
}

static int map_whole(char **address, size_t size, int file) {
  cuMemAddressReserve(address, size);
  map(*address, size, file, 1 << CURRENT);
  return close(file), OK;
}

int cuMemAlloc_v2(char **address, size_t size) {
  NEEDS_CONTEXT;
  return map_whole(address, size, new_file(CURRENT, size));
}

int cuMemFree_v2(char *address) { return cuMemUnmap(address); }
int cuIpcCloseMemHandle(char *address) { return cuMemUnmap(address); }

int cuIpcGetMemHandle(IpcHandle *handle, char *address) {
  Range range = range_at(address, false);
  return *handle = (IpcHandle){getpid(), range.file, range.size, ""}, OK;
}

// As with the real one's, a handle names a process.
int cuIpcOpenMemHandle_v2(char **address, IpcHandle handle) {
  NEEDS_CONTEXT;
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.file);
  int file = open(path, O_RDWR), owner = owner_of(file);
  if (owner != HOST && nodes >> owner & 1 && are_peers(CURRENT, owner))
    return map_whole(address, handle.size, file);
  return close(file), owner == HOST ? INVALID_CONTEXT : INVALID_DEVICE;
}

int cuMemGetAddressRange_v2(char **start, size_t *size, char *address) {
  Range range = range_at(address, false);
  return *start = range.address, (*size = range.size) ? OK : INVALID_VALUE;
}

int cuPointerGetAttribute(void *value, int attribute, char *address) {
  enum { BUFFER_ID = 7, DEVICE_ORDINAL = 9 };
  Range range = range_at(address, false);
  if (range.size && attribute == BUFFER_ID) return *(char **)value = range.address, OK;
  for (int device = 0; range.size && attribute == DEVICE_ORDINAL && device < count; device++)
    if (visible[device] == range.owner) return *(int *)value = device, OK;
  return INVALID_VALUE;
}

int cuMemHostRegister_v2(char *address, size_t size, unsigned flags) {
  enum { PORTABLE = 1, READ_ONLY = 8 };
  NEEDS_CONTEXT;
  int gpus = flags & PORTABLE ? ALL : 1 << CURRENT;
  return add((Range){address, address, size, HOST, -1, gpus, flags & READ_ONLY ? 0 : gpus}), OK;
}

int cuMemHostUnregister(char *address) { return range_at(address, true).size ? OK : INVALID_VALUE; }
int cuMemHostGetDevicePointer_v2(char **device, char *host) { return *device = host, OK; }
int cuMemFreeHost(char *address) { return cuMemHostUnregister(address), free(address), OK; }

int cuMemHostAlloc(char **address, size_t size, unsigned flags) {
  return cuMemHostRegister_v2(*address = malloc(size), size, flags);
}

// Copies and kernels, which are done when their calls return

// As the current GPU reaches them, if it does. Only a copy engine takes pageable memory.
static char *reach(char *address, size_t size, bool writes, bool by_kernel) {
  Range range = range_at(address, false);
  if (!range.size) return by_kernel ? NULL : address;
  bool may = (writes ? range.writers : range.readers) >> CURRENT & 1;
  return may && address + size <= range.address + range.size ? range.bytes + (address - range.address) : NULL;
}

static int copy(char *target, char *source, size_t size, bool by_kernel) {
  NEEDS_CONTEXT;
  char *to = reach(target, size, true, by_kernel), *from = reach(source, size, false, by_kernel);
  return to && from ? (memcpy(to, from, size), OK) : ILLEGAL_ADDRESS;
}

#define COPIES(name) int name(char *target, char *source, size_t size) { return copy(target, source, size, false); }
COPIES(cuMemcpyAsync)
COPIES(cuMemcpyHtoD_v2)
COPIES(cuMemcpyHtoDAsync_v2)
COPIES(cuMemcpyDtoH_v2)

int cuMemsetD8_v2(char *target, char value, size_t size) {
  char *to = reach(target, size, true, true);
  return to ? (memset(to, value, size), OK) : ILLEGAL_ADDRESS;
}

int cuModuleGetFunction(long *function, void *module, const char *name) {
  return *function = strcmp(name, "copy_table") ? 1 : 2, OK;
}

// As in native/kernels/copy_table.cu.
typedef struct {
  long first_tile, tiles_per_member, members, units, width, source_kind, target_kind, rank;
  long sizes[6], source_strides[6], target_strides[6];
} Family;

static int copy_member(const Family *family, char *source, char *target) {
  bool has_rows = family->source_strides[0] == family->width && family->target_strides[0] == family->width;
  long run = has_rows ? family->sizes[0] : 1;
  int error = family->source_kind ? NOT_SUPPORTED : OK;
  for (long unit = 0; unit < family->units && !error; unit += run) {
    char *from = source, *to = target;
    for (long d = 0, rest = unit; d < family->rank; rest /= family->sizes[d++]) {
      from += rest % family->sizes[d] * family->source_strides[d];
      to += rest % family->sizes[d] * family->target_strides[d];
    }
    error = copy(to, from, run * family->width, true);
  }
  return error;
}

int cuLaunchKernel(long function, unsigned tiles, int y, int z, int threads, int threads_y,
                   int threads_z, int shared_bytes, void *stream, void **arguments) {
  NEEDS_CONTEXT;
  char **table = (char **)reach(*(char **)arguments[0], 8, false, true);
  int families = function == 2 ? *(int *)arguments[1] : 0, error = table ? OK : ILLEGAL_ADDRESS;
  for (int i = 0; i < families && !error; i++) {
    const Family *family = (const Family *)table + i;
    long its_tiles = (i + 1 < families ? family[1].first_tile : tiles) - family->first_tile;
    for (long member = 0; member < its_tiles / family->tiles_per_member && !error; member++)
      error = copy_member(family, table[family->members + 2 * member], table[family->members + 2 * member + 1]);
  }
  return error;
}

MAKES_HANDLE(cuModuleLoadData)
MAKES_HANDLE(cuStreamCreate)
MAKES_HANDLE(cuEventCreate)
DOES_NOTHING(cuStreamSynchronize)
DOES_NOTHING(cuEventRecord)
DOES_NOTHING(cuEventQuery)
int cuEventSynchronize(void) { return OK; }
int cuEventDestroy_v2(void) { return OK; }
