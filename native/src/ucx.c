// The host's own libucp, loaded when it is first needed. UCX only ever appends to a struct, and
// reads the fields that its mask names, so newer headers serve every library from 1.13 on.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#include "torchstore.h"

#define FUNCTIONS(F)                                                                            \
  F(ucp_get_version) F(ucs_status_string) F(ucp_config_read) F(ucp_config_modify)               \
  F(ucp_config_release) F(ucp_init_version) F(ucp_context_query) F(ucp_mem_map)                 \
  F(ucp_mem_unmap) F(ucp_rkey_pack) F(ucp_rkey_buffer_release) F(ucp_ep_rkey_unpack)            \
  F(ucp_rkey_destroy) F(ucp_worker_create) F(ucp_worker_get_address)                            \
  F(ucp_worker_release_address) F(ucp_worker_get_efd) F(ucp_worker_set_am_recv_handler)         \
  F(ucp_worker_arm) F(ucp_worker_progress) F(ucp_ep_create) F(ucp_ep_flush_nbx)                 \
  F(ucp_ep_close_nbx) F(ucp_get_nbx) F(ucp_put_nbx) F(ucp_am_send_nbx)                          \
  F(ucp_request_check_status) F(ucp_request_free)
#define DECLARE(name) __typeof__(name) *name;
#define FIND(name) &&(ucx.name = dlsym(library, #name))

static struct {
  FUNCTIONS(DECLARE)
} ucx;
static unsigned major, minor;

const long ts_ucx_in_progress = UCS_INPROGRESS, ts_ucx_canceled = UCS_ERR_CANCELED,
           ts_ucx_rejected = UCS_ERR_REJECTED;

static long version(void) { return 100 * major + minor; }

static ucs_memory_type_t type_of(long on_gpu) {
  return on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
}

static long copied(void *target, size_t capacity, const void *source, size_t bytes) {
  if (bytes > capacity) return UCS_ERR_BUFFER_TOO_SMALL;
  memcpy(target, source, bytes);
  return bytes;
}

long ts_ucx_load(char *cause, size_t capacity, const char *spare) {
  void *library = dlopen("libucp.so.0", RTLD_NOW);
  if (!library && spare) {
    // The host's providers bring its libnl. Loaded later, that would bind to the spare's own, and
    // the process would crash as it exits.
    dlopen("libibverbs.so.1", RTLD_NOW);
    library = dlopen(spare, RTLD_NOW);
  }
  if (!(library FUNCTIONS(FIND))) {
    snprintf(cause, capacity, "%s", dlerror());
    return UCS_ERR_UNSUPPORTED;
  }
  ucx.ucp_get_version(&major, &minor, &(unsigned){0});
  return version();
}

long ts_ucx_describe(long status) { return (long)ucx.ucs_status_string(status); }

static long unless_set(ucp_config_t *config, const char *variable, const char *value) {
  return getenv(variable) ? 0 : ucx.ucp_config_modify(config, variable + strlen("UCX_"), value);
}

long ts_ucx_start(const char *devices, const char *transports, long has_rdma) {
  ucp_params_t params = {
      .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
      .features = UCP_FEATURE_WAKEUP | (has_rdma ? UCP_FEATURE_RMA : UCP_FEATURE_AM),
      .mt_workers_shared = 1};
  ucp_config_t *config;
  ucp_context_h context;
  long status = ucx.ucp_config_read(NULL, NULL, &config);
  if (status) return status;
  // A connection would begin on the keepalive's lane, and giving up on it there fails an assertion
  // (openucx/ucx#8175).
  if (has_rdma && version() < 114) status = unless_set(config, "UCX_KEEPALIVE_INTERVAL", "inf");
  // By default a get takes one port.
  char rails[] = "1";
  for (const char *each = devices; *each; each++) *rails += *each == ',' && *rails < '8';
  if (has_rdma && *rails > '1') status = status ?: unless_set(config, "UCX_MAX_RMA_RAILS", rails);
  status = status
               ?: unless_set(config, "UCX_NET_DEVICES", devices)
               ?: unless_set(config, "UCX_TLS", transports)
               ?: ucx.ucp_init_version(major, minor, &params, config, &context);
  ucx.ucp_config_release(config);
  return status ?: (long)context;
}

long ts_ucx_reaches_gpus(void *context) {
  ucp_context_attr_t about = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  // Before 1.16, gets and puts took all memory for the host's.
  return version() >= 116 && !ucx.ucp_context_query(context, &about) &&
         about.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA);
}

long ts_ucx_register(void *context, void *address, size_t bytes, long on_gpu) {
  ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                               UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                               UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                 .address = address,
                                 .length = bytes,
                                 .memory_type = type_of(on_gpu)};
  ucp_mem_h memory;
  return ucx.ucp_mem_map(context, &params, &memory) ?: (long)memory;
}

long ts_ucx_unregister(void *context, void *memory) { return ucx.ucp_mem_unmap(context, memory); }

long ts_ucx_pack_key(void *context, void *memory, void *key, size_t capacity) {
  void *packed;
  size_t bytes;
  long result = ucx.ucp_rkey_pack(context, memory, &packed, &bytes);
  if (result) return result;
  result = copied(key, capacity, packed, bytes);
  ucx.ucp_rkey_buffer_release(packed);
  return result;
}

long ts_ucx_new_worker(void *context) {
  ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker;
  return ucx.ucp_worker_create(context, &params, &worker) ?: (long)worker;
}

long ts_ucx_worker_address(void *worker, void *address, size_t capacity) {
  ucp_address_t *packed;
  size_t bytes;
  long result = ucx.ucp_worker_get_address(worker, &packed, &bytes);
  if (result) return result;
  result = copied(address, capacity, packed, bytes);
  ucx.ucp_worker_release_address(worker, packed);
  return result;
}

long ts_ucx_descriptor(void *worker) {
  int descriptor;
  return ucx.ucp_worker_get_efd(worker, &descriptor) ?: (long)descriptor;
}

long ts_ucx_arm(void *worker) { return ucx.ucp_worker_arm(worker); }

long ts_ucx_progress(void *worker) { return ucx.ucp_worker_progress(worker); }

static ucs_status_t deliver(void *handler, const void *header, size_t header_bytes, void *data,
                            size_t bytes, const ucp_am_recv_param_t *about) {
  if (!(about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
    void *reply = about->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP ? about->reply_ep : NULL;
    ((on_message)handler)(header, header_bytes, data, bytes, reply);
  }
  return UCS_OK;
}

long ts_ucx_handle_messages(void *worker, on_message handler) {
  ucp_am_handler_param_t params = {
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                    UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .flags = UCP_AM_FLAG_WHOLE_MSG,
      .cb = deliver,
      .arg = handler};
  return ucx.ucp_worker_set_am_recv_handler(worker, &params);
}

static void report(void *handler, ucp_ep_h endpoint, ucs_status_t status) {
  ((on_error)handler)(endpoint, status);
}

long ts_ucx_connect(void *worker, const void *address, on_error handler) {
  ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                          UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                          UCP_EP_PARAM_FIELD_ERR_HANDLER,
                            .address = address,
                            .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                            .err_handler = {report, handler}};
  ucp_ep_h endpoint;
  return ucx.ucp_ep_create(worker, &params, &endpoint) ?: (long)endpoint;
}

long ts_ucx_disconnect(void *endpoint) {
  ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                .flags = UCP_EP_CLOSE_FLAG_FORCE};
  void *request = ucx.ucp_ep_close_nbx(endpoint, &params);
  return UCS_PTR_IS_PTR(request) ? ts_ucx_forget(request) : 0;
}

long ts_ucx_unpack_key(void *endpoint, const void *packed) {
  ucp_rkey_h key;
  return ucx.ucp_ep_rkey_unpack(endpoint, packed, &key) ?: (long)key;
}

long ts_ucx_destroy_key(void *key) {
  ucx.ucp_rkey_destroy(key);
  return 0;
}

long ts_ucx_move(void *endpoint, long puts, void *address, size_t bytes, uint64_t there, void *key,
                 long on_gpu, void *memory) {
  ucp_request_param_t params = {
      .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE | (memory ? UCP_OP_ATTR_FIELD_MEMH : 0),
      .memory_type = type_of(on_gpu),
      .memh = memory};
  return (long)(puts ? ucx.ucp_put_nbx(endpoint, address, bytes, there, key, &params)
                     : ucx.ucp_get_nbx(endpoint, address, bytes, there, key, &params));
}

long ts_ucx_flush(void *endpoint) {
  return (long)ucx.ucp_ep_flush_nbx(endpoint, &(ucp_request_param_t){0});
}

long ts_ucx_send(void *endpoint, const void *header, size_t header_bytes, const void *data,
                 size_t bytes, long wants_reply) {
  ucp_request_param_t params = {
      .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
      .flags = UCP_AM_SEND_FLAG_EAGER | (wants_reply ? UCP_AM_SEND_FLAG_REPLY : 0)};
  return (long)ucx.ucp_am_send_nbx(endpoint, 0, header, header_bytes, data, bytes, &params);
}

long ts_ucx_outcome(long request) {
  if (request <= 0) return request;
  ucs_status_t status = ucx.ucp_request_check_status((void *)request);
  if (status != UCS_INPROGRESS) ucx.ucp_request_free((void *)request);
  return status;
}

long ts_ucx_forget(void *request) {
  ucx.ucp_request_free(request);
  return 0;
}
