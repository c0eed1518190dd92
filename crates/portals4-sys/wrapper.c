#include "wrapper.h"

ptl_handle_ct_t pml_ct_none(void) { return PTL_CT_NONE; }
