/* bindgen cannot evaluate macros that hold casts or enumerators, so the compiler does it here. */
#include <portals4.h>

#define NAME(type, name) static const type PML_##name = PTL_##name;
/* For those whose type differs by library, and may be an enum, which bindgen would not evaluate. */
#define NUMBER(name) static const long long PML_##name = PTL_##name;

NAME(int, OK) NAME(int, ARG_INVALID) NAME(int, EQ_DROPPED) NAME(int, EQ_EMPTY) NAME(int, FAIL)
NAME(int, IGNORED) NAME(int, IN_USE) NAME(int, LIST_TOO_LONG) NAME(int, NO_INIT) NAME(int, NO_SPACE)
NAME(int, PID_IN_USE) NAME(int, PT_FULL) NAME(int, PT_IN_USE)

NUMBER(IFACE_DEFAULT) NUMBER(NID_ANY) NUMBER(PID_ANY)
NUMBER(RANK_ANY)

NAME(unsigned, NI_MATCHING) NAME(unsigned, NI_LOGICAL) NAME(unsigned, NI_PHYSICAL)
NAME(unsigned, TARGET_BIND_INACCESSIBLE) NAME(unsigned, PT_FLOWCTRL)

NAME(unsigned, IOVEC) NAME(unsigned, MD_VOLATILE) NAME(unsigned, MD_EVENT_SEND_DISABLE) NAME(unsigned, MD_EVENT_SUCCESS_DISABLE)

NAME(unsigned, ME_OP_PUT) NAME(unsigned, ME_OP_GET) NAME(unsigned, ME_USE_ONCE) NAME(unsigned, ME_MANAGE_LOCAL)
NAME(unsigned, ME_EVENT_COMM_DISABLE) NAME(unsigned, ME_EVENT_LINK_DISABLE) NAME(unsigned, ME_EVENT_UNLINK_DISABLE)

NUMBER(PRIORITY_LIST) NUMBER(OVERFLOW_LIST)
NUMBER(SEARCH_ONLY) NUMBER(SEARCH_DELETE)
NUMBER(ACK_REQ) NUMBER(NO_ACK_REQ)
NUMBER(SUM) NUMBER(BAND) NUMBER(BOR) NUMBER(BXOR) NUMBER(SWAP) NUMBER(CSWAP) NUMBER(UINT32_T) NUMBER(UINT64_T)

NUMBER(EVENT_PUT) NUMBER(EVENT_PUT_OVERFLOW) NUMBER(EVENT_SEARCH)
NUMBER(EVENT_LINK) NUMBER(EVENT_SEND) NUMBER(EVENT_ACK)
NUMBER(EVENT_REPLY) NUMBER(EVENT_PT_DISABLED)

NUMBER(NI_OK) NUMBER(NI_NO_MATCH) NUMBER(NI_UNDELIVERABLE)
NUMBER(NI_DROPPED) NUMBER(NI_PT_DISABLED)

/* BXI's, for a process or a portal that is not there. It may be an enumerator, so the build looks for it. */
#ifdef PML_HAS_TARGET_INVALID
NUMBER(NI_TARGET_INVALID)
#else
static const long long PML_NI_TARGET_INVALID = PTL_NI_UNDELIVERABLE;
#endif

/* Bull's open library has none, and takes any length. */
#ifndef PTL_SIZE_MAX
#define PTL_SIZE_MAX (~(ptl_size_t)0)
#endif
/* Signed, since bindgen takes a constant of 2^63 or more for a variable. */
NUMBER(SIZE_MAX)

/* Neither open library names itself, so each is known by an extension of its own. */
#ifdef PTL_PT_MATCH_UNORDERED
static const _Bool PML_IS_SANDIA = 1;
#else
static const _Bool PML_IS_SANDIA = 0;
#endif
#if __has_include(<portals4_ext.h>)
static const _Bool PML_IS_BULL = 1;
#else
static const _Bool PML_IS_BULL = 0;
#endif

/* A handle may be a struct, which no constant can give. */
ptl_handle_ct_t pml_ct_none(void);
