/*
 * The part of the Portals 4 API that this project calls, written from the specification. There is no
 * library behind it: it lets CI compile and lint the system provider.
 *
 * The specification leaves values, sizes and field order open. They are odd here on purpose, so
 * that code which assumes a real library's does not compile. Like BXI's, it adds a field to every
 * struct and a kind of failure, and its sizes have fewer bits than their type.
 */
#ifndef PORTALS4_H
#define PORTALS4_H

#include <stdint.h>

typedef struct { uint64_t opaque[3]; } ptl_handle_any_t;
typedef ptl_handle_any_t ptl_handle_ni_t, ptl_handle_eq_t, ptl_handle_ct_t, ptl_handle_md_t, ptl_handle_me_t;
#define PTL_CT_NONE ((ptl_handle_ct_t){ { 1, 2, 3 } })

typedef uint64_t ptl_size_t, ptl_match_bits_t, ptl_hdr_data_t, ptl_nid_t, ptl_uid_t;
typedef uint16_t ptl_pid_t, ptl_pt_index_t, ptl_interface_t;
typedef int32_t ptl_rank_t, ptl_time_t;
#define PTL_IFACE_DEFAULT ((ptl_interface_t)77)
#ifdef PML_FULL_SIZES /* As the open libraries have them. The lints try both. */
#define PTL_SIZE_MAX UINT64_MAX
#else
#define PTL_SIZE_MAX ((1ULL << 48) - 1)
#endif
#define PTL_NID_ANY ((ptl_nid_t)-2)
#define PTL_PID_ANY ((ptl_pid_t)-3)
#define PTL_RANK_ANY ((ptl_rank_t)-4)

enum {
    PTL_OK = 100, PTL_ARG_INVALID, PTL_EQ_DROPPED, PTL_EQ_EMPTY, PTL_FAIL, PTL_IGNORED, PTL_IN_USE,
    PTL_LIST_TOO_LONG, PTL_NO_INIT, PTL_NO_SPACE, PTL_PID_IN_USE, PTL_PT_FULL, PTL_PT_IN_USE
};
enum {
    PTL_IOVEC = 1, PTL_NI_MATCHING = 1 << 1, PTL_NI_LOGICAL = 1 << 2, PTL_NI_PHYSICAL = 1 << 3,
    PTL_TARGET_BIND_INACCESSIBLE = 1 << 4, PTL_PT_FLOWCTRL = 1 << 5,
    PTL_MD_VOLATILE = 1 << 6, PTL_MD_EVENT_SEND_DISABLE = 1 << 7, PTL_MD_EVENT_SUCCESS_DISABLE = 1 << 8,
    PTL_ME_OP_PUT = 1 << 9, PTL_ME_OP_GET = 1 << 10, PTL_ME_USE_ONCE = 1 << 11, PTL_ME_MANAGE_LOCAL = 1 << 12,
    PTL_ME_EVENT_COMM_DISABLE = 1 << 13, PTL_ME_EVENT_LINK_DISABLE = 1 << 14, PTL_ME_EVENT_UNLINK_DISABLE = 1 << 15
};
typedef enum { PTL_OVERFLOW_LIST = 10, PTL_PRIORITY_LIST } ptl_list_t;
typedef enum { PTL_SEARCH_DELETE = 20, PTL_SEARCH_ONLY } ptl_search_op_t;
typedef enum { PTL_NO_ACK_REQ = 30, PTL_ACK_REQ } ptl_ack_req_t;
typedef enum { PTL_BAND = 60, PTL_BOR, PTL_BXOR, PTL_CSWAP, PTL_SUM, PTL_SWAP } ptl_op_t;
typedef enum { PTL_UINT64_T = 70, PTL_UINT32_T } ptl_datatype_t;
typedef enum {
    PTL_NI_DROPPED = 40, PTL_NI_NO_MATCH, PTL_NI_OK, PTL_NI_PT_DISABLED, PTL_NI_TARGET_INVALID, PTL_NI_UNDELIVERABLE
} ptl_ni_fail_t;
typedef enum {
    PTL_EVENT_ACK = 50, PTL_EVENT_LINK, PTL_EVENT_PT_DISABLED, PTL_EVENT_PUT, PTL_EVENT_PUT_OVERFLOW,
    PTL_EVENT_REPLY, PTL_EVENT_SEARCH, PTL_EVENT_SEND
} ptl_event_kind_t;

typedef union {
    struct { ptl_pid_t pid; ptl_nid_t nid; } phys;
    ptl_rank_t rank;
} ptl_process_t;

typedef struct {
    ptl_size_t iov_len;
    void *iov_base;
    uint16_t vendors_own;
} ptl_iovec_t;

typedef struct {
    unsigned int features;
    ptl_size_t max_atomic_size, max_fetch_atomic_size, max_msg_size, max_volatile_size;
    ptl_size_t max_war_ordered_size, max_waw_ordered_size;
    int max_cts, max_entries, max_eqs, max_iovecs, max_list_size, max_mds, max_pt_index;
    int max_triggered_ops, max_unexpected_headers;
    uint16_t vendors_own;
} ptl_ni_limits_t;

typedef struct {
    ptl_handle_ct_t ct_handle;
    ptl_handle_eq_t eq_handle;
    ptl_size_t length;
    unsigned int options;
    void *start;
    uint16_t vendors_own;
} ptl_md_t;

typedef struct {
    ptl_handle_ct_t ct_handle;
    ptl_match_bits_t ignore_bits, match_bits;
    ptl_size_t length, min_free;
    ptl_process_t match_id;
    unsigned int options;
    void *start;
    ptl_uid_t uid;
    uint16_t vendors_own;
} ptl_me_t;

typedef struct {
    ptl_hdr_data_t hdr_data;
    ptl_process_t initiator;
    ptl_match_bits_t match_bits;
    ptl_size_t mlength, rlength;
    ptl_ni_fail_t ni_fail_type;
    ptl_list_t ptl_list;
    void *start, *user_ptr;
    ptl_event_kind_t type;
    uint16_t vendors_own;
} ptl_event_t;

int PtlInit(void);
int PtlNIInit(ptl_interface_t, unsigned int, ptl_pid_t, const ptl_ni_limits_t *, ptl_ni_limits_t *, ptl_handle_ni_t *);
int PtlNIFini(ptl_handle_ni_t);
int PtlSetMap(ptl_handle_ni_t, ptl_size_t, const ptl_process_t *);
int PtlGetUid(ptl_handle_ni_t, ptl_uid_t *);
int PtlGetPhysId(ptl_handle_ni_t, ptl_process_t *);
int PtlPTAlloc(ptl_handle_ni_t, unsigned int, ptl_handle_eq_t, ptl_pt_index_t, ptl_pt_index_t *);
int PtlPTFree(ptl_handle_ni_t, ptl_pt_index_t);
int PtlEQAlloc(ptl_handle_ni_t, ptl_size_t, ptl_handle_eq_t *);
int PtlEQFree(ptl_handle_eq_t);
int PtlEQGet(ptl_handle_eq_t, ptl_event_t *);
int PtlEQPoll(const ptl_handle_eq_t *, unsigned int, ptl_time_t, ptl_event_t *, unsigned int *);
int PtlMDBind(ptl_handle_ni_t, const ptl_md_t *, ptl_handle_md_t *);
int PtlMDRelease(ptl_handle_md_t);
int PtlMEAppend(ptl_handle_ni_t, ptl_pt_index_t, const ptl_me_t *, ptl_list_t, void *, ptl_handle_me_t *);
int PtlMEUnlink(ptl_handle_me_t);
int PtlMESearch(ptl_handle_ni_t, ptl_pt_index_t, const ptl_me_t *, ptl_search_op_t, void *);
int PtlPut(ptl_handle_md_t, ptl_size_t, ptl_size_t, ptl_ack_req_t, ptl_process_t, ptl_pt_index_t, ptl_match_bits_t,
           ptl_size_t, void *, ptl_hdr_data_t);
int PtlGet(ptl_handle_md_t, ptl_size_t, ptl_size_t, ptl_process_t, ptl_pt_index_t, ptl_match_bits_t, ptl_size_t, void *);
int PtlAtomic(ptl_handle_md_t, ptl_size_t, ptl_size_t, ptl_ack_req_t, ptl_process_t, ptl_pt_index_t, ptl_match_bits_t,
              ptl_size_t, void *, ptl_hdr_data_t, ptl_op_t, ptl_datatype_t);
int PtlFetchAtomic(ptl_handle_md_t, ptl_size_t, ptl_handle_md_t, ptl_size_t, ptl_size_t, ptl_process_t, ptl_pt_index_t,
                   ptl_match_bits_t, ptl_size_t, void *, ptl_hdr_data_t, ptl_op_t, ptl_datatype_t);
int PtlSwap(ptl_handle_md_t, ptl_size_t, ptl_handle_md_t, ptl_size_t, ptl_size_t, ptl_process_t, ptl_pt_index_t,
            ptl_match_bits_t, ptl_size_t, void *, ptl_hdr_data_t, const void *, ptl_op_t, ptl_datatype_t);
int PtlAtomicSync(void);

#endif
